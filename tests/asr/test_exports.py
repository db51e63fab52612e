"""Exported models, run by Vosk, Kaldi and ONNX Runtime."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, asr
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.exports.onnx import write_onnx
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.automata import Fst
from hubbub.formats.corpus import read_corpus
from hubbub.formats.kaldi.fst import write_fst
from hubbub.scoring import word_errors
from hubbub.search.lattice import best_path, ordered
from support.commands import hubbub
from support.onnx_runtime import onnx_scores
from support.real_vosk import vosk_words


@pytest.fixture(scope="module")
def decoder(trained):
    return Decoder.load(trained)


@pytest.fixture(scope="module")
def feats(decoder, corpus):
    audio = {u.key: soundfile.read(u.audio, dtype="int16")[0] for u in read_corpus(corpus / "dev")}
    return {key: decoder.model.front_end(samples) for key, samples in audio.items()}


@pytest.mark.parametrize("every_frame", [False, True])
def test_vosk_hears_our_words_at_our_times(trained, decoder, corpus, feats, tmp_path, every_frame):
    hubbub(
        "asr",
        "export",
        trained,
        "--to",
        "vosk",
        "--out",
        tmp_path / "m",
        *["--every-frame"] * every_frame,
    )
    heard = vosk_words(tmp_path / "m", corpus / "dev")
    ours = {k: decoder.words(decoder.model.scored_feats(b)) for k, b in feats.items()}
    differing = word_errors(ours, {k: [w["word"] for w in words] for k, words in heard.items()}).wer
    assert differing < (4 if every_frame else 15)  # this tiny model has many near ties
    system, gaps = decoder.model.system, []
    for key, words in heard.items():
        tids = best_path(
            ordered(decoder.lattice(decoder.model.scores(feats[key]))),
            1 / decoder.options.lm_weight,
        ).tids
        phones = system.transitions.phone[tids]
        begins = (
            system.phone_starts(tids)
            & (phones > 1)
            & np.isin(system.phones.position[phones], (0, 3))
        )
        if len(words) == begins.sum():
            gaps += list(
                np.array([w["start"] for w in words]) / (3 if every_frame else 1)
                - np.flatnonzero(begins) / 100
            )
    assert len(gaps) > 30
    assert np.percentile(np.abs(gaps), 90) < 0.05


def test_vosks_network_follows_a_new_microphone(kaldi, trained, decoder, feats, tmp_path):
    asr.export(trained, "vosk", tmp_path / "m", every_frame=True)
    heard = np.concatenate(list(feats.values()))[:1500]
    coloured = heard + np.linspace(-4, 2, heard.shape[1], dtype="f4")
    write_kaldi(tmp_path / "banks", {"k": coloured})
    tables = f"ark:{tmp_path}/banks", f"ark:{tmp_path}/scores"
    kaldi("nnet3-compute", "--frames-per-chunk=1500", tmp_path / "m/am/final.mdl", *tables)
    ((_, scores),) = read_kaldi(tmp_path / "scores")
    ours = decoder.model.scores(heard)
    assert np.corrcoef(scores[1000:].ravel(), ours[1000:].ravel())[0, 1] > 0.99


def test_kaldi_computes_our_scores_and_words(kaldi, trained, decoder, feats, corpus, tmp_path):
    asr.export(trained, "kaldi", out := tmp_path / "out")
    write_kaldi(tmp_path / "banks", feats)
    cmvn_feats = kaldi(
        "apply-cmvn-online", out / "global_cmvn.stats", f"ark:{tmp_path}/banks", "ark:-"
    )
    nnet1 = (
        f"--feature-transform={out}/final.feature_transform",
        f"--class-frame-counts={out}/ali_train_pdf.counts",
    )
    for program in (
        ("nnet3-compute", out / "nnet3/final.mdl"),
        ("nnet-forward", "--no-softmax=true", *nnet1, out / "final.nnet"),
    ):
        kaldi(*program, "ark:-", f"ark:{tmp_path}/scores", stdin=cmvn_feats)
        for key, scores in read_kaldi(tmp_path / "scores"):
            np.testing.assert_allclose(scores, decoder.model.scores(feats[key]), atol=2e-3)
    search, graph = f"--config={out}/conf/decode.conf", out / "graph/HCLG.fst"
    kaldi(
        "decode-faster-mapped",
        search,
        out / "final.mdl",
        graph,
        f"ark:{tmp_path}/scores",
        f"ark:{tmp_path}/words",
    )
    names = [line.split()[0] for line in (out / "graph/words.txt").open()]
    ours = {key: decoder.words(decoder.model.scored_feats(rows)) for key, rows in feats.items()}
    assert {
        k: [names[n] for n in words] for k, words in read_kaldi(tmp_path / "words", "alignment")
    } == ours

    for utterance in read_corpus(corpus / "dev"):
        soundfile.write(tmp_path / f"{utterance.key}.wav", *soundfile.read(utterance.audio))
    (tmp_path / "wav.scp").write_text("".join(f"{key} {tmp_path}/{key}.wav\n" for key in feats))
    (tmp_path / "spk2utt").write_text("".join(f"{key} {key}\n" for key in feats))
    configs = search, f"--config={out}/conf/online.conf"
    tables = f"ark:{tmp_path}/spk2utt", f"scp:{tmp_path}/wav.scp", f"ark:{tmp_path}/lattices"
    kaldi("online2-wav-nnet3-latgen-faster", *configs, out / "nnet3/final.mdl", graph, *tables)
    paths = (
        (k, best_path(ordered(lat), 1 / decoder.options.lm_weight))
        for k, lat in read_kaldi(tmp_path / "lattices", "lattice")
    )
    assert word_errors(ours, {key: [names[n] for n in path.words] for key, path in paths}).wer < 5
    with pytest.raises(HubbubError, match="is there already"):
        asr.export(trained, "vosk", out)


def test_kaldi_finds_our_states_with_the_tree(kaldi, trained, decoder, tmp_path):
    asr.export(trained, "kaldi", out := tmp_path / "out")
    system, rng = decoder.model.system, np.random.default_rng(0)
    loops = [(0, 0, phone, phone, 0.0) for phone in system.transitions.topology]
    write_fst(tmp_path / "const.fst", Fst.from_arcs(loops, {0: 0.0}))
    kaldi("fstconvert", "--fst_type=vector", tmp_path / "const.fst", tmp_path / "L.fst")
    write_kaldi(tmp_path / "text", {"k": rng.integers(1, len(system.phones), 300)}, "alignment")
    write_kaldi(tmp_path / "frames", {"k": np.zeros((3000, 1), "f4")})
    graphs = kaldi(
        "compile-train-graphs",
        out / "tree",
        out / "final.mdl",
        tmp_path / "L.fst",
        f"ark:{tmp_path}/text",
        "ark:-",
    )
    kaldi(
        "align-equal-compiled",
        "ark:-",
        f"ark:{tmp_path}/frames",
        f"ark:{tmp_path}/ali",
        stdin=graphs,
    )
    ((_, tids),) = read_kaldi(tmp_path / "ali", "alignment")
    np.testing.assert_array_equal(
        system.transitions.pdf[tids], system.tree.pdfs_of(system.contexts_of(tids))
    )


@pytest.mark.parametrize("running_mean", [True, False])
def test_onnx_runtime_computes_our_scores(trained, decoder, feats, tmp_path, running_mean):
    model, rows = decoder.model, np.vstack(list(feats.values()))
    if running_mean:
        asr.export(trained, "onnx", tmp_path / "m.onnx")
    else:
        model = replace(model, transform=replace(model.transform, global_mean=None))
        rows = rows - rows.mean(0)
        write_onnx(model, tmp_path / "m.onnx")
    scores = onnx_scores(tmp_path / "m.onnx")
    for length in (1, 5, 600, 1500):
        np.testing.assert_allclose(scores(rows[:length]), model.scores(rows[:length]), atol=1e-4)
