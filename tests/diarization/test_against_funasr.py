"""Exported models, run by FunASR 0.8.8 itself."""

import pytest
import torch
import yaml

from hubbub import HubbubError, diarization
from hubbub.diarization import objective
from hubbub.diarization.configuration import configure
from hubbub.diarization.data.corpora import Folders
from hubbub.diarization.model import Model
from hubbub.diarization.network.sond import Embedder, Sond
from hubbub.diarization.start import first_model
from support.sond import tiny

VARIANTS = [
    [],
    [
        "encoder.rows=pooled",
        "encoder.units=[1,2,1,1]",
        "speaker_encoder.layers=2",
        "unit_vectors=false",
    ],
    [
        "normalisation.over=chunk",
        "normalisation.variances=root",
        "similarity=cosine",
        "post_net.taps=4",
        "post_net.width=8",
        "encoder.window=5",
    ],
]


def exported(folder, variant):
    settings = tiny("network.padding=seen", *(f"network.{entry}" for entry in variant))
    torch.manual_seed(0)
    parts = (kind(settings.network, 24) for kind in (Sond, Embedder))
    model = Model(settings.features, 3, *parts)
    for buffer in model.sond.normalize.buffers():
        buffer.uniform_(0.5, 2)
    for _ in range(20):  # with fresh batch statistics, the input would hardly reach the output
        model.sond(torch.randn(2, 80, 24), [80, 80], torch.randn(2, 2, 12))
    model.save(folder / "model.safetensors")
    diarization.export(folder, folder / "out")
    return model


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("training", [False, True])
def test_funasr_gives_our_loss_and_gradients(funasr, tmp_path, variant, training):
    ours = exported(tmp_path, variant).sond.train(training)
    theirs = funasr(yaml.safe_load((tmp_path / "out/config.yaml").read_text())).train(training)
    theirs.load_state_dict(torch.load(tmp_path / "out/sond.pth"))
    theirs.inter_score_loss_weight = 0.3
    features = torch.randn(2, 150, 24)
    profiles = torch.randn(2, 4, 12)
    classes = torch.randint(11, (2, 19))
    # FunASR's normalisation by chunk also moves the padding, which is not reproduced.
    shorter = 150 if "normalisation.over=chunk" in variant else 120
    features[1, shorter:] = profiles[1, 1:3] = 0
    lengths, labels = torch.tensor([150, shorter]), ours.members[classes]
    # FunASR normalises its input in place.
    loss = theirs(features.clone(), lengths, profiles, lengths, labels.float(), (lengths + 7) // 8)[
        0
    ]
    terms = objective.Objective(smoothing=0.1, per_frame=False, distinct_speakers=1, scores=0.3)
    found = objective.losses(ours(features, [150, shorter], profiles), classes, labels, terms)[
        "loss"
    ]
    assert found.item() == pytest.approx(loss.item(), rel=1e-5)
    loss.backward(), found.backward()
    for name, parameter in ours.named_parameters():
        truth = theirs.get_parameter(name).grad
        assert (parameter.grad - truth).norm() <= 2e-3 * truth.norm() + 1e-3, name


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_export_comes_back_whole_with_init(tmp_path, meetings, variant):
    model = exported(tmp_path, variant)
    data, none = Folders.read([meetings]), Folders.read([])
    settings = configure(data, none, tmp_path / "out/sond.pth", None, None, [], {}).settings
    back, lacking = first_model(settings, embeds=True)
    assert (back.front_end, lacking) == (model.front_end, False)
    features, profiles = torch.randn(1, 99, 24), torch.randn(1, 3, 12)
    for run in (
        lambda m: m.sond.eval()(features, [99], profiles).logits,
        lambda m: m.embedder.eval().embed(features, [99]),
    ):
        assert torch.equal(run(back), run(model))
    with pytest.raises(HubbubError, match="is there already"):
        diarization.export(tmp_path, tmp_path / "out")
