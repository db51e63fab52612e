"""Train your own PyTorch module by gossip. Here it learns to tell two spirals apart."""

import torch
from torch import nn

from hubbub.training import train_module

torch.manual_seed(0)
angles, labels = 1 + 8 * torch.rand(8192), torch.randint(2, (8192,))
points = (angles * (labels - 0.5) / 2)[:, None] * torch.stack([angles.cos(), angles.sin()], 1)
model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))

train_module(
    model,
    loss=lambda replica, batch: nn.functional.cross_entropy(replica(batch[0]), batch[1]),
    batches=list(zip(points[1024:].split(256), labels[1024:].split(256), strict=True)),
    optimiser=lambda parameters: torch.optim.Adam(parameters, 0.01),
    epochs=20,
    workers=2,
    after_epoch=print,
)
print("held-out accuracy", (model(points[:1024]).argmax(1) == labels[:1024]).float().mean().item())
