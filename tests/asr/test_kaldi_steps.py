"""The steps for a Kaldi recipe, and the loss and feed for any model, against Kaldi's answers."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from hubbub import HubbubError, asr
from hubbub.asr.kaldi.network import Nnet
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.kaldi.nnet import nnet_bytes, read_nnet
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.training.flat import FlatParameters
from support.commands import hubbub
from support.parsers import random_nnet

SILENCE, SEVERAL = {"silence_phones": [1]}, {"silence_phones": [1, 102, 103, 104, 105]}
ONE_CLASS = {"one_silence_class": True}


def dense(table, labels):
    """Every utterance's posteriors, frame after frame, with ids mapped through ``labels``."""
    parts = []
    for _, posterior in read_kaldi(table, "posterior"):
        counts = np.diff(posterior.offsets)
        parts.append(np.zeros((len(counts), labels.max() + 1)))
        np.add.at(
            parts[-1],
            (np.arange(len(counts)).repeat(counts), labels[posterior.ids]),
            posterior.weights,
        )
    return np.vstack(parts)


@pytest.fixture(scope="module")
def pdf(fixtures):
    return read_transition_model(fixtures / "model/final.mdl").pdf


@pytest.fixture
def model(fixtures):
    return fixtures / "model/final.mdl", fixtures / "model/ali.ark"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("smbr.nosil", {}),
        ("smbr.sil", SILENCE),
        ("smbr.multisil", SEVERAL | ONE_CLASS),
        ("smbr.scaled", SILENCE | ONE_CLASS | {"acoustic_scale": 0.2, "lm_scale": 0.5}),
        ("mpe.sil", SILENCE),
        ("mpe.multisil", SEVERAL | ONE_CLASS),
    ],
)
def test_posteriors(fixtures, model, pdf, tmp_path, name, options):
    options = {"criterion": name.partition(".")[0], "acoustic_scale": 0.1} | options
    summary = asr.lattice_posteriors(
        *model, fixtures / "lat/rescored.ark", tmp_path / "p", **options
    )
    tids = np.arange(len(pdf))
    np.testing.assert_allclose(
        dense(tmp_path / "p", tids), dense(fixtures / f"post/{name}.ark", tids), atol=3e-4
    )
    logged = (fixtures / f"post/{name}.objective").read_text().split(" is ")[1].split()[0]
    assert summary["accuracy"] == pytest.approx(float(logged), abs=1e-5)


def test_mmi_posteriors(fixtures, model, pdf, tmp_path):
    terms = *model, fixtures / "lat/rescored.ark", tmp_path / "p"
    asr.lattice_posteriors(*terms, criterion="mmi", acoustic_scale=0.1)
    truth = dense(fixtures / "post/mmi_gradient.pdf.ark", np.arange(184))
    np.testing.assert_allclose(dense(tmp_path / "p", pdf), truth, atol=1e-4)
    asr.lattice_posteriors(
        *terms, criterion="mmi", acoustic_scale=0.1, boost=0.1, drop_frames=False, **SILENCE
    )
    reference = np.eye(184)[pdf[np.concatenate([a for _, a in read_kaldi(model[1], "alignment")])]]
    truth = reference - dense(fixtures / "post/boosted.sil.ark", pdf)
    np.testing.assert_allclose(dense(tmp_path / "p", pdf), truth, atol=1e-4)


def test_the_command_takes_kaldis_flags_and_pipes_and_names_what_it_skips(
    kaldi, fixtures, model, pdf, tmp_path
):
    alignments = f"ark:tail -n +2 {fixtures}/model/ali.txt |"
    flags = "--acoustic-scale=0.1", "--silence-phones=1", "--one-silence-class=true", "--json"
    done = hubbub(
        "lattice",
        "posteriors",
        *flags,
        model[0],
        alignments,
        fixtures / "lat/rescored.ark",
        tmp_path / "p.gz",
    )
    ((key, why),) = json.loads(done.stdout)["skipped"].items()
    assert key in done.stderr and why.startswith("no alignment")
    kaldi("post-to-pdf-post", model[0], f"ark:gunzip -c {tmp_path}/p.gz |", f"ark:{tmp_path}/q")
    ours = dense(tmp_path / "q", np.arange(184))
    truth = dense(fixtures / "post/smbr.onesil.ark", pdf)
    np.testing.assert_allclose(ours, truth[-len(ours) :], atol=3e-4)


def test_every_component_computes_what_kaldis_does(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "net").write_bytes(nnet_bytes(random_nnet(rng)))
    write_kaldi(tmp_path / "in", {"k": (rows := rng.normal(size=(9, 2)).astype("f4"))})
    kaldi("nnet-forward", tmp_path / "net", f"ark:{tmp_path}/in", f"ark:{tmp_path}/out")
    ours = Nnet(read_nnet(tmp_path / "net")).module(torch.from_numpy(rows))
    np.testing.assert_allclose(ours.detach(), dict(read_kaldi(tmp_path / "out"))["k"], atol=1e-6)


@pytest.mark.parametrize(
    ("net", "answer"), [("final.nnet.txt", "softmax"), ("sigmoid.nnet", "sigmoid_softmax")]
)
def test_the_fixtures_networks(fixtures, net, answer):
    module = Nnet(
        read_nnet(fixtures / "nnet/input.nnet.txt") + read_nnet(fixtures / "nnet" / net)
    ).module
    speakers = dict(map(str.split, (fixtures / "utt2spk").open()))
    sums = dict(read_kaldi(fixtures / "feats/cmvn.txt"))
    features = dict(read_kaldi(fixtures / "feats/fbank.ark"))
    for key, truth in read_kaldi(fixtures / f"nnet/few.{answer}.ark"):
        rows = features[key] - sums[speakers[key]][0, :-1] / sums[speakers[key]][0, -1]
        np.testing.assert_allclose(module(torch.from_numpy(rows)).detach(), truth, atol=1e-4)


@pytest.fixture
def recipe(fixtures):
    names = {
        "model": "nnet/final.nnet", "transitions": "model/final.mdl", "feats": "feats/fbank.ark",
        "alignments": "model/ali.ark", "lattices": "lat/den.ark", "cmvn": "feats/cmvn.ark",
        "feature_transform": "nnet/input.nnet", "class_frame_counts": "model/pdf.counts",
        "utt2spk": "utt2spk",
    }  # fmt: skip
    return {name: fixtures / path for name, path in names.items()}


def assert_reproduces(path, fixtures, name):
    nets = map(
        read_nnet, (path, fixtures / f"nnet/after_{name}.nnet", fixtures / "nnet/final.nnet")
    )
    ours, truth, before = (
        np.concatenate([a.ravel() for c in net for a in c.arrays]) for net in nets
    )
    assert np.abs(truth - before).max() > 1e-3
    np.testing.assert_allclose(ours, truth, atol=3e-6)


def test_one_synchronous_pass_from_shards_is_kaldis_smbr(kaldi, fixtures, recipe, tmp_path):
    lattices = list(read_kaldi(recipe.pop("lattices"), "lattice"))
    shards = [tmp_path / f"lat.{n}.gz" for n in (1, 2)]
    for shard, part in zip(shards, (lattices[5:], lattices[:5]), strict=True):
        write_kaldi(shard, part, "lattice")
    flags = [
        part for name, path in recipe.items() for part in (f"--{name.replace('_', '-')}", path)
    ]
    flags += [
        "--as-kaldi",
        "--set",
        "sequence.passes=1",
        "--set",
        "sequence.rate=1e-4",
        "--workers",
        2,
    ]
    hubbub("asr", "sequence-train", "--lattices", *shards, *flags, "--out", run := tmp_path / "run")
    assert_reproduces(run / "final.nnet", fixtures, "smbr")
    files = (
        f"--feature-transform={run}/final.feature_transform",
        f"--class-frame-counts={run}/ali_train_pdf.counts",
    )
    scores = kaldi("nnet-forward", *files, run / "final.nnet", f"ark:{recipe['feats']}", "ark:-")
    graph = fixtures / "graph/HCLG.fst"
    words = kaldi(
        "decode-faster-mapped", run / "final.mdl", graph, "ark:-", "ark,t:-", stdin=scores
    )
    assert len(words.splitlines()) == 12


def test_one_synchronous_pass_is_kaldis_mmi(fixtures, recipe, tmp_path):
    config = {"sequence": {"passes": 1, "rate": 1e-4, "criterion": "mmi"}}
    asr.sequence_train(**recipe, out=tmp_path, as_kaldi=True, config=config, workers=1)
    assert_reproduces(tmp_path / "final.nnet", fixtures, "mmi")


def test_a_pass_on_the_simulated_gpu_is_kaldis_and_never_waits(
    simulated, fixtures, recipe, tmp_path
):
    config = {"sequence": {"passes": 1, "rate": 1e-4, "criterion": "mmi"}}
    terms = recipe | {"out": tmp_path, "as_kaldi": True, "config": config, "workers": 1}
    terms = json.loads(json.dumps(terms | {"device": "sim"}, default=str))
    simulated.python(f"from hubbub import asr; asr.sequence_train(**{terms})")
    assert_reproduces(tmp_path / "final.nnet", fixtures, "mmi")
    assert [bool(step["waits"]) for step in simulated.steps()] == [True, *11 * [False]]


def test_the_defaults_learn_hold_out_and_are_remembered(fixtures, recipe, tmp_path):
    (dev := tmp_path / "dev").write_text(
        "".join((fixtures / "utt2spk").read_text().splitlines(True)[:2])
    )
    del recipe["class_frame_counts"]
    terms = recipe | {
        "out": tmp_path / "run",
        "dev": dev,
        "workers": 1,
        "overrides": ["sequence.rate=1e-3"],
    }
    summary = asr.sequence_train(**terms)
    assert (summary["utterances"], summary["held_out"]) == (10, 2)
    assert summary["passes"][-1]["train_accuracy"] > summary["passes"][0]["train_accuracy"] + 0.01
    counted, truth = (
        path.read_text().split()
        for path in (tmp_path / "run/ali_train_pdf.counts", fixtures / "model/ali.pdf.counts")
    )
    assert [int(float(n)) for n in counted[1:-1]] == [int(float(n)) for n in truth[1:-1]]
    assert asr.sequence_train(**terms)["passes"] == summary["passes"]
    with pytest.raises(HubbubError, match="--lattices changed"):
        asr.sequence_train(**terms | {"lattices": fixtures / "lat/rescored.ark"})


def test_weights_leave_the_device_without_a_wait_after_each_item(recipe, tmp_path, monkeypatch):
    """``read`` waits for a GPU, and ``copy_out`` does not."""
    reads, read = [], FlatParameters.read
    monkeypatch.setattr(FlatParameters, "read", lambda flat: reads.append(1) or read(flat))
    changes = ["sequence.passes=1", "sequence.buffer=1"]
    summary = asr.sequence_train(**recipe, out=tmp_path, overrides=changes, workers=1)
    assert summary["passes"][0]["items"] == 12 and len(reads) < 6


def test_files_that_do_not_belong(kaldi, fixtures, recipe, tmp_path):
    (tmp_path / "config").write_text(
        "input-node name=input dim=184\noutput-node name=output input=input\n"
    )
    kaldi("nnet3-init", tmp_path / "config", tmp_path / "raw")
    kaldi("nnet3-am-init", recipe["transitions"], tmp_path / "raw", tmp_path / "nnet3.mdl")
    (tmp_path / "lstm").write_text("<Nnet> <LstmProjected> 4 4")
    for change, message in (
        ({"model": tmp_path / "nnet3.mdl"}, "this is an nnet3 model"),
        ({"model": tmp_path / "raw"}, "this is an nnet3 model"),
        ({"transitions": tmp_path / "nnet3.mdl"}, "this is an nnet3 model"),
        ({"model": recipe["transitions"]}, "not an nnet1 network"),
        ({"model": tmp_path / "lstm"}, "'<LstmProjected>' is no component"),
        ({"feature_transform": None}, "give the recipe's --feature-transform"),
        ({"utt2spk": None}, r"12 of the 12 .*\(no CMVN: 12\)"),
        ({"lattices": fixtures / "lat/few.raw.ark"}, r"10 of the 12 .*\(no lattice: 10\)"),
        ({"silence_phones": [999]}, "no phone 999"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.sequence_train(**recipe | change, out=tmp_path / "run")
        shutil.rmtree(tmp_path / "run", ignore_errors=True)


@pytest.fixture(scope="module")
def utterances(fixtures):
    tables = (
        ("nnet/loglik.ark", "matrix"),
        ("lat/den.ark", "lattice"),
        ("model/ali.ark", "alignment"),
    )
    return [[value for _, value in read_kaldi(fixtures / name, kind)] for name, kind in tables]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_loss_of_a_padded_batch_has_kaldis_gradient(fixtures, model, pdf, utterances, device):
    scores = [torch.tensor(rows, device=device, requires_grad=True) for rows in utterances[0]]
    batch = torch.nn.utils.rnn.pad_sequence(scores, batch_first=True)
    loss = asr.SequenceLoss(model[0], **SILENCE)(batch, *utterances[1:])
    loss.backward()
    gradient = torch.cat([each.grad for each in scores]).cpu()
    np.testing.assert_allclose(
        gradient, -0.1 * dense(fixtures / "post/smbr.onesil.ark", pdf), atol=3e-5
    )
    accuracy = float(
        (fixtures / "post/smbr.onesil.objective").read_text().split(" is ")[1].split()[0]
    )
    assert loss.item() == pytest.approx(1566 * (1 - accuracy), rel=1e-4)


@pytest.mark.parametrize(
    "options", [{"criterion": "mpe"}, {"criterion": "mmi", "boost": 0.1, "lm_scale": 0.7}]
)
def test_the_loss_by_finite_differences(model, utterances, options):
    criterion = asr.SequenceLoss(model[0], **options)
    (rows, lattice, alignment) = next(zip(*utterances, strict=True))
    scores = torch.tensor(rows, dtype=torch.float64, requires_grad=True)
    torch_rng = torch.Generator().manual_seed(0)
    (3 * criterion(scores, lattice, alignment)).backward()
    step = 1e-4 * torch.randn(scores.shape, generator=torch_rng, dtype=torch.float64)
    change = criterion(scores + step, lattice, alignment) - criterion(
        scores - step, lattice, alignment
    )
    assert change.item() == pytest.approx((2 * step * scores.grad / 3).sum().item(), rel=1e-4)
    with pytest.raises(HubbubError, match=r"utterance 0 .* 184 pdfs"):
        criterion([scores[:, :99]], [lattice], [alignment])
    with pytest.raises(HubbubError, match="transition-ids are not the model's"):
        criterion(scores, lattice, alignment * 99)


def test_the_feed_takes_the_losss_steps_for_a_module_that_it_cannot_see_into(model, utterances):
    class Opaque(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.zeros(184))

        def forward(self, rows):
            return rows + self.bias

    criterion, module, plain = asr.SequenceLoss(model[0]), Opaque(), Opaque()
    rows, lattice, alignment = one = next(zip(*utterances, strict=True))
    priors = torch.linspace(0, 1, 184)
    asr.feed_module(
        module,
        criterion,
        [one],
        lambda p: torch.optim.SGD(p, 0.1),
        passes=1,
        log_priors=priors,
        workers=1,
    )
    criterion(plain(torch.tensor(rows)) - priors, lattice, alignment).backward()
    torch.testing.assert_close(module.bias.detach(), -plain.bias.grad, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["sequence_loss", "sequence_feed"])
def test_the_examples_learn(recipe, monkeypatch, capsys, name):
    files = (str(recipe[part]) for part in ("transitions", "feats", "alignments", "lattices"))
    monkeypatch.setattr(sys, "argv", [name, *files])
    runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py"), run_name="__main__")
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last > first + 0.03
