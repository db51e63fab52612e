"""The TDNN-F: its two forms, its criterion, its surroundings, its teacher and its exports."""

import copy
import itertools
import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from hubbub import HubbubError, asr
from hubbub.asr.data.distortion import Distorter
from hubbub.asr.data.phrases import sure_parts
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.mlp import Mlp
from hubbub.asr.models.tdnnf import Tdnnf
from hubbub.asr.sequence.lattice_free import TOLERANCE, LatticeFree
from hubbub.asr.settings import NetworkSettings
from hubbub.features.augment import Augmentation
from hubbub.features.transform import InputTransform
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.formats.timed import Word
from hubbub.scoring import word_errors
from hubbub.training.compute import Compute
from support.commands import hubbub
from support.onnx_runtime import onnx_scores
from support.real_vosk import vosk_words

IN_TORCH = SimpleNamespace(device="", tensor=torch.tensor)


@pytest.mark.parametrize("blocks", [1, 7])
@pytest.mark.parametrize("frames", [1, 2, 3, 4, 50, 1100])
def test_numpy_scores_as_torch_does(blocks, frames):
    rng, sizes = np.random.default_rng(0), NetworkSettings(layers=blocks, width=16, last_width=8)
    network = Tdnnf.initial(sizes, 5, 6, rng).eval()
    for bias in network.biases:
        bias.data += torch.from_numpy(rng.standard_normal(len(bias), "f4"))
    given = rng.standard_normal((frames, 5), "f4"), InputTransform.identity(5), np.ones(6, "f4")
    np.testing.assert_allclose(network.trained().scores(*given), network.scores(*given), atol=1e-4)


def test_it_looks_under_a_fifth_of_a_second_ahead():
    rng, sizes = np.random.default_rng(0), NetworkSettings(layers=10, width=32, last_width=8)
    network, feats = Tdnnf.initial(sizes, 5, 6, rng).trained(), rng.standard_normal((300, 5), "f4")
    rest = InputTransform.identity(5), np.zeros(6, "f4")
    before, feats[151:] = network.scores(feats, *rest), 0
    first = np.flatnonzero(np.abs(network.scores(feats, *rest) - before).max(axis=1) > 1e-5)[0]
    assert 151 - 3 * first == 19


@pytest.mark.parametrize("compute", [Compute(), Compute(onednn=True), Compute(bf16=True)])
@pytest.mark.parametrize("kind", [Mlp, Tdnnf])
def test_written_out_gradients_are_the_slopes_of_the_outputs(kind, compute):
    rng, sizes = np.random.default_rng(0), NetworkSettings(layers=7, width=32, last_width=8)
    network = kind.initial(sizes, 5, 6, rng).use(Compute(), 0.2)
    feats = torch.from_numpy(rng.standard_normal((3, sum(network.context) + 12, 5)))
    pull = torch.from_numpy(rng.standard_normal((3, 12 // kind.subsampling, 8)))
    for bias in network.biases:
        bias.data += torch.from_numpy(rng.standard_normal(len(bias), "f4")) / 4

    def value(own):
        own.rng = np.random.default_rng(1)
        return (own.embeddings(feats, None).view_as(pull) * pull).sum()

    ours = copy.deepcopy(network).use(compute, 0.2)
    value(ours).backward()
    found, slopes = [], []
    for theirs, parameter in zip(ours.parameters(), network.parameters(), strict=True):
        if theirs.grad is not None:
            way, start, ends = theirs.grad / theirs.grad.norm(), parameter.data, []
            for step in (1e-3, -1e-3):
                parameter.data = start + step * way
                ends.append(value(network).item())
            parameter.data = start
            found.append(theirs.grad.norm())
            slopes.append((ends[0] - ends[1]) / 2e-3)
    assert len(found) == len(list(network.parameters())) - 2
    np.testing.assert_allclose(found, slopes, rtol=0.15 if compute.bf16 else 0.01)


@pytest.mark.parametrize("compiled", [True, False])
def test_lattice_free_mmi_has_the_gradient_of_a_sum_over_all_paths(compiled):
    leaves, scale, rng = 2, 0.4, np.random.default_rng(0)
    targets = np.array([[0, 2, 2, 2, 1, 0, 2], [3, 3, 0, 2, 1, -1, -1]])
    priors = rng.standard_normal(2 * leaves, "f4")
    criterion = LatticeFree.of([np.array([0, 1, 3, 1, 0, 1])], priors, scale)
    logits = torch.tensor(
        2 * rng.standard_normal((*targets.shape, 2 * leaves), "f4"), requires_grad=True
    )
    criterion.compute = Compute() if compiled else IN_TORCH
    criterion.add_gradient(logits, torch.tensor(targets), 1.0, found := torch.zeros_like(logits))

    def weight(path):
        total = criterion.unigram[path[0] - leaves]
        total = total if path[0] >= leaves else (criterion.unigram @ criterion.bigram)[path[0]]
        for old, new in itertools.pairwise(path):
            total *= (
                criterion.bigram[old % leaves, new]
                if new < leaves
                else old % leaves == new - leaves
            )
        return total

    def allowed(path, aligned):
        (ours, theirs), times = (np.flatnonzero(p < leaves) for p in (path, aligned)), slice(1)
        same = len(ours) == len(theirs) and (path[ours] == aligned[theirs]).all()
        return (
            same
            and (path[times] == aligned[times]).all()
            and (abs(ours - theirs) <= TOLERANCE).all()
        )

    objective = 0
    for row, aligned in enumerate(own[own >= 0] for own in targets):
        paths = np.array([*itertools.product(range(2 * leaves), repeat=len(aligned))])
        paths = paths[(weights := np.array([*map(weight, paths)])) > 0]
        scores = (scale * (logits[row] - torch.from_numpy(priors)))[range(len(aligned)), paths].sum(
            1
        )
        numerator = scores[[n for n, path in enumerate(paths) if allowed(path, aligned)]]
        assert len(numerator) > 2
        everything = scores + torch.from_numpy(np.log(weights[weights > 0]))
        objective += numerator.logsumexp(0) - everything.logsumexp(0)
    np.testing.assert_allclose(found, torch.autograd.grad(-objective / scale, logits)[0], atol=1e-5)


def test_the_compiled_sums_are_torchs_for_many_rows_and_leaves():
    rng, leaves = np.random.default_rng(0), 13
    phones = rng.integers(leaves, size=(11, 10))
    targets = np.stack([phones, phones + leaves, phones + leaves], 2).reshape(11, -1)[:, 1:]
    targets[9, 17:] = -1
    criterion = LatticeFree.of(targets[:4], rng.standard_normal(2 * leaves, "f4"), 0.3)
    logits = torch.from_numpy(5 * rng.standard_normal((*targets.shape, 2 * leaves), "f4"))
    found = torch.ones(2, *logits.shape)
    for compute, out in zip((Compute(), IN_TORCH), found, strict=True):
        replace(criterion, compute=compute).add_gradient(logits, torch.tensor(targets), 2.0, out)
    assert found.std() > 0.1
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_a_change_of_tempo_keeps_every_phone_beside_its_sound(seed):
    rng, leaves = np.random.default_rng(seed), 200
    lengths = rng.integers(1, 5, leaves)
    labels = np.repeat(np.arange(leaves) + leaves, lengths)
    labels[np.cumsum(lengths) - lengths] -= leaves
    feats = np.tile((labels % leaves).repeat(3)[:, None], 13).astype("f4")
    tempo = Augmentation(tempo=0.4, warp=0, gain=0, colour=0, flutter=0, noise=0)
    heard, moved = Distorter(tempo, 3, np.tile(np.arange(leaves) + leaves, 2))(feats, labels, rng)
    assert (moved != labels).any() and moved[moved < leaves].tolist() == list(range(leaves))
    assert (np.diff(moved % leaves) == (moved[1:] < leaves)).all()
    assert np.abs(heard[1::3, 0] - moved % leaves).mean() < 0.2


def test_a_teachers_doubtful_phrases_are_left_out_and_the_rest_cut_in_pauses():
    times = [(1, 2), (2, 3), (3.5, 4), (4.6, 5), (5.4, 6), *((9 + n, 9.9 + n) for n in range(40))]
    words = [Word(str(n), *span, 0.2 if n == 3 else 0.9) for n, span in enumerate(times)]
    parts = list(sure_parts(Utterance("talk", None, "ann"), 49.0, words, 0.7))
    assert [(u.start, u.end, u.words) for u in parts[:2]] == [
        (0.5, 4.3, ("0", "1", "2")),
        (5.2, 6.5, ("4",)),
    ]
    assert [word for u in parts[2:] for word in u.words] == [str(n) for n in range(5, 45)]
    assert all(1 < u.end - u.start <= 16 for u in parts) and parts[-1].end == 49
    assert all(a.end <= b.start and a.key < b.key for a, b in itertools.pairwise(parts))


@pytest.fixture(scope="module")
def summary(tdnnf):
    return json.loads((tdnnf / "summary.json").read_text())


@pytest.fixture(scope="module")
def decoder(tdnnf):
    return Decoder.load(tdnnf)


@pytest.fixture(scope="module")
def feats(decoder, corpus):
    audio = {u.key: soundfile.read(u.audio, dtype="int16")[0] for u in read_corpus(corpus / "dev")}
    return {key: decoder.model.front_end(samples) for key, samples in audio.items()}


def test_it_learns_from_its_teacher_and_by_both_criteria(tdnnf, summary, corpus):
    assert summary["first_criterion"] == "lattice-free MMI" and summary["wer"] < 30
    assert summary["taught_utterances"] > 10 and not summary["dev_is_taught"]
    (only,) = summary["sequence"]["passes"]
    assert only["frames"] == pytest.approx(summary["train_hours"] * 120_000, rel=0.01)
    taught = [word for u in read_corpus(tdnnf / "taught.jsonl") for word in u.words]
    said = [word for u in read_corpus(corpus / "train")[72:] for word in u.words]
    assert word_errors({"all": said}, {"all": taught}).wer < 25


def test_a_teacher_needs_no_transcripts_and_labels_only_once(trained, corpus, tmp_path, caplog):
    (tmp_path / "raw").mkdir()
    for utterance in read_corpus(corpus / "train")[:24]:
        (tmp_path / "raw" / utterance.audio.name).symlink_to(utterance.audio)
    (tmp_path / "raw/cut.wav").write_bytes(utterance.audio.read_bytes()[:30])
    quick = {"network.layers": 1, "network.width": 16, "ce.epochs": 1, "sequence.passes": 0}
    quick |= {"ce.realignments": 0, "decoding.max_active": 100}
    options = {"teacher": trained, "untranscribed": tmp_path / "raw", "network": "tdnnf"}
    with caplog.at_level("INFO", "hubbub"):
        for _ in range(2):
            found = asr.train(
                None, tmp_path / "run", config=quick, workers=1, device="cpu", **options
            )
    assert found["dev_is_taught"] and found["taught_utterances"] == found["train_utterances"] > 15
    assert found["skipped"]["corrupt audio"] == 1 and "teacher: already done" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "x"}, "give both"),
        ({"untranscribed": "x"}, "give both"),
        ({"corpus": None}, "nothing to train on"),
        ({"network": "tdnn"}, "use mlp or tdnnf"),
        ({"overrides": ["ce.lattice_free=1"]}, "add --network tdnnf"),
        ({"rooms": "nowhere"}, "nowhere does not exist"),
        ({"encoder": "x/y", "noises": "n"}, "leave out --rooms"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_a_run_is_made(corpus, tmp_path, options, message):
    with pytest.raises(HubbubError, match=message):
        asr.train(**{"corpus": corpus / "dev", "out": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_a_noise_is_no_room(corpus, tmp_path):
    soundfile.write(tmp_path / "hum.wav", np.random.default_rng(0).normal(0, 0.1, 24000), 8000)
    with pytest.raises(HubbubError, match=r"hum\.wav does not die away"):
        asr.train(corpus / "dev", tmp_path / "run", rooms=tmp_path / "hum.wav", workers=1)


def test_it_transcribes_and_streams_without_torch(tdnnf, corpus):
    program = (
        "import sys, soundfile; from hubbub import asr; model = asr.Recognizer(sys.argv[1]); "
        "audio, rate = soundfile.read(sys.argv[2]); stream = asr.Stream(model, rate); "
        "assert model.transcribe(audio, rate) and stream.accept(audio) + stream.finish(); "
        "assert 'torch' not in sys.modules"
    )
    audio = read_corpus(corpus / "dev")[0].audio
    assert not subprocess.run([sys.executable, "-c", program, tdnnf, audio]).returncode


def test_vosk_runs_it_as_a_chain_model(tdnnf, corpus, tmp_path):
    hubbub("asr", "export", tdnnf, "--to", "vosk", "--out", tmp_path / "m")
    assert "--acoustic-scale=1.0\n" in (tmp_path / "m/conf/model.conf").read_text()
    heard = vosk_words(tmp_path / "m", corpus / "dev")
    ours = list(asr.transcribe(tdnnf, corpus / "dev"))
    texts = {key: [word["word"] for word in words] for key, words in heard.items()}
    assert word_errors({each.id: each.text for each in ours}, texts).wer < 6
    gaps = [
        theirs["start"] - own.start
        for each in ours
        if len(each.words) == len(heard[each.id])
        for own, theirs in zip(each.words, heard[each.id], strict=True)
    ]
    assert len(gaps) > 30 and np.percentile(np.abs(gaps), 90) < 0.04
    with pytest.raises(HubbubError, match="30 ms already"):
        asr.export(tdnnf, "vosk", tmp_path / "other", every_frame=True)


def test_kaldi_computes_its_scores_and_words(kaldi, tdnnf, decoder, feats, tmp_path):
    asr.export(tdnnf, "kaldi", out := tmp_path / "out")
    write_kaldi(tmp_path / "banks", feats)
    model, banks = out / "final.mdl", f"ark:{tmp_path}/banks"
    kaldi("nnet3-compute", "--frame-subsampling-factor=3", model, banks, f"ark:{tmp_path}/scores")
    for key, scores in read_kaldi(tmp_path / "scores"):
        ours = decoder.model.scores(feats[key]) / decoder.options.lm_weight
        np.testing.assert_allclose(scores, ours, atol=2e-3)
    tables = banks, "ark:/dev/null", f"ark:{tmp_path}/words"
    kaldi(
        "nnet3-latgen-faster",
        f"--config={out}/conf/decode.conf",
        model,
        out / "graph/HCLG.fst",
        *tables,
    )
    found = dict(read_kaldi(tmp_path / "words", "alignment"))
    for key, rows in feats.items():
        assert [decoder.graph.words[n] for n in found[key]] == decoder.words(
            decoder.model.scored_feats(rows)
        )
    assert f"num-pdfs {decoder.model.system.pdfs}".encode() in kaldi("tree-info", out / "tree")


def test_onnx_runtime_computes_its_scores(tdnnf, decoder, feats, tmp_path):
    asr.export(tdnnf, "onnx", tmp_path / "m.onnx")
    scores, rows = onnx_scores(tmp_path / "m.onnx"), np.vstack(list(feats.values()))
    for length in (1, 2, 3, 4, 5, 6, 600):
        np.testing.assert_allclose(
            scores(rows[:length]), decoder.model.scores(rows[:length]), atol=1e-3
        )
