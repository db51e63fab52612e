"""The full-size network against what FunASR gave for known weights."""

import zlib

import numpy as np
import pytest
import torch

from hubbub.base.config import load_settings
from hubbub.diarization import objective
from hubbub.diarization.configuration import PRESETS
from hubbub.diarization.data.example import Example
from hubbub.diarization.funasr.translation import Translation
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.rendering import Renderer
from hubbub.diarization.settings import TrainSettings
from hubbub.training.compute import Compute

OUTPUTS = {
    "speech_enc": "speech",
    "speaker_enc": "speakers",
    "ci": "plain_scores",
    "cd": "context_scores",
    "logits": "logits",
}


def weight(name, shape):
    u = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape) - 1
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    if name.endswith("running_var"):
        u = 1 + 0.5 * u
    elif name.endswith(("running_mean", "bias")):
        u = 0.1 * u
    else:
        u = 1 + 0.2 * u if len(shape) == 1 else u * np.sqrt(3 / np.prod(shape[1:]))
    factors = {"encoder.resnet1_dense.weight": 0.05, "speaker_encoder.cnn_a.0.conv1d.weight": 4}
    return torch.from_numpy(u * factors.get(name, 1)).float()


@pytest.fixture(scope="module")
def settings(their_config):
    return Translation(their_config, (), "config", "tuning", True).applied_to(TrainSettings())


@pytest.fixture(scope="module")
def state(settings):
    return {n: weight(n, t.shape) for n, t in Sond(settings.network, 80).state_dict().items()}


@pytest.fixture(scope="module")
def oracle(data):
    return dict(np.load(data / "sond" / "oracle.npz"))


def run(settings, state, oracle, case, *overrides, compute=None):
    settings = load_settings(TrainSettings, settings, overrides)
    sond = Sond(settings.network, 80).eval().use(compute or Compute())
    sond.load_state_dict(state)
    names = "speech", "speech_lengths", "profile", "labels", "label_lengths"
    examples = [
        Example(speech[:length], profiles, labels[:frames] > 0)
        for speech, length, profiles, labels, frames in zip(
            *(oracle[f"{case}_{n}"] for n in names), strict=True
        )
    ]
    batch = Renderer(settings.features, settings.network, settings.objective.crowded).batch(
        examples, None
    )
    arrays = batch.features, batch.profiles, batch.classes, batch.labels
    features, profiles, classes, labels = map(sond.compute.tensor, arrays)
    with torch.no_grad():
        output = sond(features, batch.lengths, profiles)
    guessed = sond.members[output.logits.argmax(2)]
    found = {theirs: getattr(output, ours) for theirs, ours in OUTPUTS.items()}
    found |= objective.losses(output, classes, labels, settings.objective)
    found = {name: value.cpu().numpy() for name, value in found.items()}
    return found | objective.frame_rates(
        objective.frame_counts(guessed[output.real], labels[output.real])
    )


def test_the_tensors_are_those_of_the_reference(settings, state, data):
    lines = (data / "sond" / "state_dict.tsv").read_text().splitlines()[1:]
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    parameters = dict(Sond(settings.network, 80).named_parameters())
    assert list(state) == [row[0] for row in rows]
    for name, shape, dtype, kind, _, total in rows:
        tensor = state[name]
        assert ("x".join(map(str, tensor.shape)) or "scalar") == shape
        assert (f"torch.{dtype}", kind == "parameter") == (str(tensor.dtype), name in parameters)
        assert float(tensor.double().sum()) == pytest.approx(float(total), abs=1e-3)


@pytest.mark.parametrize(
    ("case", "compute"),
    [
        ("a", Compute()),
        ("b", Compute()),
        ("b", Compute(onednn=torch.backends.mkldnn.is_available())),
        pytest.param("b", Compute("cuda"), marks=pytest.mark.cuda),
    ],
)
def test_every_output_loss_and_statistic(settings, state, oracle, case, compute):
    faults = "network.padding=seen", "objective.crowded=silence"
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = run(settings, state, oracle, case, *faults, compute=compute)
    inputs = "speech", "speech_lengths", "profile", "labels", "label_lengths"
    names = [n[2:] for n in oracle if n[0] == case and n[2:] not in inputs and "reflect" not in n]
    assert len(names) == 17
    for name in names:
        np.testing.assert_allclose(found[name], oracle[f"{case}_{name}"], 0, 1e-4, err_msg=name)


def test_mirrored_edges_and_that_without_padding_the_fixes_change_nothing(settings, state, oracle):
    found = run(settings, state, oracle, "a", "network.encoder.edges=mirror")
    for name in ("speech_enc", "ci", "cd"):
        np.testing.assert_allclose(found[name], oracle[f"a_reflect_{name}"], 0, 1e-4, err_msg=name)


def test_the_full_preset_is_that_network(settings):
    full = load_settings(TrainSettings, PRESETS["full"], ["network.encoder.momentum=0.5"])
    assert (full.network, full.objective) == (settings.network, settings.objective)
