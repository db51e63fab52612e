"""What users' own modules come with: loaders, and sparse gradients."""

from functools import partial

import pytest
import torch
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from hubbub import HubbubError
from hubbub.training import train_module

IDS = torch.arange(40).repeat(3)
TRUTH = torch.sin(IDS.float())[:, None]
loss = lambda module, batch: mse_loss(module(batch[0]), batch[1])  # noqa: E731 (it must travel)


@pytest.mark.parametrize(
    "sync", ["allreduce", {"exchange": "both"}], ids=["allreduce", "gossip of gradients"]
)
def test_a_loader_feeds_an_embedding_with_sparse_gradients(sync):
    torch.manual_seed(0)
    table, loader = (
        torch.nn.Embedding(41, 1, sparse=True),
        DataLoader(TensorDataset(IDS, TRUTH), 25, True),
    )
    unused, optimiser = table.weight[40].item(), lambda own: torch.optim.SparseAdam(list(own), 0.1)
    history = train_module(table, loss, loader, optimiser, epochs=60, workers=2, sync=sync)
    assert sum(epoch["steps"] for epoch in history) == 60 * 5
    assert loss(table, (IDS, TRUTH)) < 0.01 and table.weight[40].item() == unused


def test_a_stream_is_read_anew_for_each_epoch_and_sparse_steps_are_torchs():
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(IDS, TRUTH, strict=True)

    ours, theirs = (
        torch.nn.Embedding.from_pretrained(torch.zeros(40, 1), False, sparse=True) for _ in "12"
    )
    loader, optimiser = DataLoader(Stream(), 50), partial(torch.optim.SGD, lr=0.5, momentum=0.5)
    train_module(ours, loss, loader, optimiser, epochs=3, workers=1)
    own = optimiser(theirs.parameters())
    for batch in 3 * list(loader):
        own.zero_grad()
        loss(theirs, batch).backward()
        own.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_a_loader_whose_length_is_wrong_is_refused():
    class Short(DataLoader):
        def __len__(self):
            return 9

    loader = Short(TensorDataset(IDS, TRUTH), 60)
    with pytest.raises(HubbubError, match="is 9, and 2 came"):
        train_module(torch.nn.Embedding(40, 1), loss, loader, torch.optim.Adam, epochs=1, workers=1)
