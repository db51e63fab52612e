import copy

import numpy as np
import pytest
import torch

from hubbub.diarization import objective
from hubbub.diarization.baseline import nearest_profiles
from hubbub.diarization.data.example import Example
from hubbub.diarization.network import power_set
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.rendering import Renderer
from hubbub.training.compute import Compute
from support.sond import tiny

LENGTHS = [101, 90, 90, 43, 5]


def network(*overrides):
    torch.manual_seed(0)
    return Sond(tiny("network.speaker_encoder.layers=2", *overrides).network, 24).eval()


def inputs():
    """The padding is not even zeros."""
    profiles = torch.randn(len(LENGTHS), 4, 12)
    profiles[1, [0, 2]] = profiles[2, 1:] = 0
    return torch.randn(len(LENGTHS), max(LENGTHS), 24), LENGTHS, profiles


def moved_by_the_batch(sond):
    features, _, profiles = inputs()
    together = sond(features, LENGTHS, profiles).logits
    alone = [
        sond(features[[n], :length], [length], profiles[[n]]).logits[0]
        for n, length in enumerate(LENGTHS)
    ]
    return max(
        float((a - t[: len(a)]).detach().abs().max()) for a, t in zip(alone, together, strict=True)
    )


@pytest.mark.parametrize(
    "variant",
    [
        "encoder.rows=pooled",
        "encoder.edges=mirror",
        "normalisation.over=chunk",
        "encoder.window=21",
    ],
)
def test_an_item_does_not_depend_on_its_batch_unless_asked(variant):
    assert moved_by_the_batch(network(f"network.{variant}")) < 1e-4
    assert moved_by_the_batch(network(f"network.{variant}", "network.padding=seen")) > 1e-2


def test_padding_reaches_no_batch_statistic():
    sond, (features, _, profiles) = network().train(), inputs()
    other = features.clone()
    other[3, LENGTHS[3] :] = 1000
    assert torch.equal(
        sond(features, LENGTHS, profiles).logits, sond(other, LENGTHS, profiles).logits
    )


def test_the_kernels_give_the_gradients_of_torchs_own_operations():
    sond, (features, _, profiles) = network().train(), inputs()
    exact = copy.deepcopy(sond).double()
    for module in (sond, exact):
        like = module.decoder.conv1d.weight
        module(features.to(like), LENGTHS, profiles.to(like)).logits.square().mean().backward()
    for found, truth in zip(sond.parameters(), exact.parameters(), strict=True):
        assert (found.grad - truth.grad).norm() < 1e-3 * truth.grad.norm() + 1e-6


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_mixed_precision_is_close_and_trains_float32_weights(device):
    sond, (features, _, profiles) = network(), inputs()
    exact = sond(features, LENGTHS, profiles).logits
    mixed = sond.use(Compute(device, bf16=True))(
        features.to(device), LENGTHS, profiles.to(device)
    ).logits
    assert 1e-4 < (mixed.cpu() - exact).abs().max() < 0.2
    sond.train()(features.to(device), LENGTHS, profiles.to(device)).logits.sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in sond.parameters())


def test_empty_slots_are_run_once_unless_dropout_tells_them_apart():
    sond, sequences = network("network.scorer.dropout=0.1"), []
    sond.cd_scorer.after_norm.register_forward_hook(lambda _, __, out: sequences.append(len(out)))
    sond(*inputs()), sond.train()(*inputs())
    assert sequences == [4 + 3 + 2 + 4 + 4, 20]


@pytest.mark.parametrize("speakers", [0, 1])
def test_the_loss_is_finite_when_no_item_has_two_profiles(speakers):
    sond, (features, _, profiles) = network().train(), inputs()
    profiles[:, speakers:] = 0
    output = sond(features, LENGTHS, profiles)
    labels = torch.zeros_like(output.plain_scores)
    losses = objective.losses(
        output, labels[..., 0].long(), labels, objective.Objective(distinct_speakers=1)
    )
    losses["loss"].backward()
    assert losses["loss_spk_dis"] == 0
    assert all(p.grad.isfinite().all() for p in sond.parameters())


def test_classes_are_all_small_sets_in_the_order_of_their_codes():
    assert power_set.codes(16, 4).tolist() == [n for n in range(1 << 16) if n.bit_count() <= 4]
    assert power_set.classes_of(power_set.members(7, 3), 3).tolist() == list(range(64))


@pytest.mark.parametrize(("crowded", "speaking"), [("nearest", [1, 2]), ("silence", [])])
def test_a_crowded_frame_keeps_its_main_speakers(crowded, speaking):
    settings, labels = tiny(), np.array([[1, 1, 1], [0, 1, 1]], bool)
    example = Example(np.zeros((16, 24), np.float32), np.ones((3, 12), np.float32), labels)
    batch = Renderer(settings.features, settings.network, crowded).batch([example], None)
    assert np.flatnonzero(power_set.members(4, 2)[batch.classes[0, 0]]).tolist() == speaking
    assert batch.labels[0, 0].sum() == (3 if speaking else 0)


def test_the_rule_names_one_used_slot_wherever_there_is_speech():
    sond, (features, _, profiles) = network(), inputs()
    speech = (torch.rand(5, 13) < 0.6) & sond(features, LENGTHS, profiles).real
    for active in nearest_profiles(sond, features, LENGTHS, profiles, speech).values():
        assert torch.equal(active.sum(2), speech.long())
        assert not (active & ~profiles.any(2)[:, None]).any()
