"""Drafts for ELAN and Praat, transcripts that need a person, long recordings, and growing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, asr
from hubbub.asr.models.trained import MlpLayers
from hubbub.asr.stages import growth
from hubbub.asr.stages.defaults import for_corpus
from hubbub.base.files import read_json_lines
from hubbub.features.change_points import sharpened
from hubbub.formats.corpus import read_corpus
from hubbub.formats.elan import read_elan
from hubbub.formats.textgrid import textgrid_text
from hubbub.formats.timed import srt_text
from hubbub.scoring import word_errors
from support.annotations import as_praat_reads, as_pympi_reads, by_pympi
from support.commands import hubbub

BRIEF = ["ce.epochs=1", "ce.realignments=0", "sequence.passes=0", "decoding.max_active=100"]
QUICK = {"overrides": [*BRIEF, "decoding.vocabulary=closed"], "workers": 1, "device": "cpu"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def joined(name, parts):
    """Returns the span and the text of each part."""
    sounds = [soundfile.read(part.audio) for part in parts]
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, np.concatenate([own for own, _ in sounds]), rate := sounds[0][1])
    ends = (np.cumsum([0, *(len(own) for own, _ in sounds)]) / rate).round(3).tolist()
    return [(ends[n], ends[n + 1], " ".join(part.words)) for n, part in enumerate(parts)]


def wer(spans, found):
    return word_errors(*({"": " ".join(s[2] for s in own)} for own in (spans, found))).wer


def test_only_blank_segments_are_filled_and_all_else_is_kept(trained, corpus):
    spans = joined("a.wav", read_corpus(corpus / "train")[:6])
    tiers = {"Ann": [(*spans[0][:2], "Mine <&>"), *((a, b, "") for a, b, _ in spans[1:4])]}
    tiers["Bo"] = [(a, b, "") for a, b, _ in spans[4:]]
    document = by_pympi(Path("a.eaf"), tiers, Path("a.wav").absolute())
    document.add_linguistic_type("gloss", "Symbolic_Association", False)
    document.add_tier("gloss", "gloss", "Ann")
    document.add_ref_annotation("gloss", "Ann", round(1000 * spans[1][0]) + 50, "")
    Path("a.eaf").unlink(), document.to_file("a.eaf")
    before = Path("a.eaf").read_text()
    hubbub("asr", "transcribe", trained, "a.eaf", "--out", "drafts/a.eaf")
    after = as_pympi_reads("drafts/a.eaf")
    assert after["Ann"][0][2] == "Mine <&>" and not after["gloss"][0][2]
    assert [own[:2] for own in after["Ann"] + after["Bo"]] == [own[:2] for own in spans]
    assert wer(spans[1:], after["Ann"][1:] + after["Bo"]) < 20
    assert (
        "is an input"
        in hubbub("asr", "transcribe", trained, "a.eaf", "--out", "a.eaf", fails=True).stderr
    )
    assert Path("a.eaf").read_text() == before
    assert [u.speaker for u in read_corpus(Path("drafts"))] == 4 * ["Ann"] + 2 * ["Bo"]

    Path("b.TextGrid").write_text(textgrid_text({"t": [(*spans[2][:2], "mine")]}, spans[-1][1]))
    shutil.copy("a.wav", "b.wav")
    hubbub("asr", "transcribe", trained, "b.TextGrid", "--out", "drafts/b.TextGrid")
    (filled,) = as_praat_reads("drafts/b.TextGrid").values()
    assert (*spans[2][:2], "mine") in filled and wer(spans, filled) < 40


def test_the_given_blank_file_gets_its_words(trained, data):
    asr.write(asr.transcribe(trained, data / "cases/recordings/empty-segments", fill=True), "a.eaf")
    before, after = (
        read_elan(p) for p in (data / "cases/recordings/empty-segments/talk.eaf", Path("a.eaf"))
    )
    times = ([[own[:2] for own in tier.intervals] for tier in each] for each in (before, after))
    assert next(times) == next(times) and after[0].has_text and not before[0].has_text


@pytest.mark.parametrize("end", ["eaf", "TextGrid"])
def test_a_draft_of_bare_audio_is_a_corpus_of_its_segments(trained, corpus, end):
    spans = joined("a.wav", read_corpus(corpus / "train")[:12])
    (found,) = asr.transcribe(trained, "a.wav")
    asr.write([found], f"a.{end}")
    back = [(u.start, u.end, " ".join(u.words)) for u in read_corpus(Path(f"a.{end}"))]
    assert back == [(own.start, own.end, own.text) for own in found.segments]
    assert 3 < len(back) <= 12 and wer(spans, back) < 20


def test_swapped_and_cut_transcripts_are_the_most_doubtful(trained, corpus):
    parts = read_corpus(corpus / "train")[:60]
    texts = {part.key: part.words for part in parts}
    spoilt = {parts[3].key: parts[50].words, parts[20].key: parts[20].words[:-2]}
    rows = (
        {"id": p.key, "audio": str(p.audio), "text": " ".join((texts | spoilt)[p.key])}
        for p in parts
    )
    Path("m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ranked = asr.check("m.jsonl", model=trained, workers=1)["suspects"]
    assert len(ranked) == 60 and {row["id"] for row in ranked[:2]} == set(spoilt)


def test_an_alignment_survives_what_either_side_lacks(trained, corpus):
    spans = joined("a.wav", read_corpus(corpus / "train")[::2])
    texts = [text for _, _, text in spans]
    Path("a.txt").write_text(" ".join(texts))
    (whole,) = asr.align(trained, "a.wav")
    Path("a.txt").write_text(" ".join([*texts[3:20], *texts[40:60], 3 * "pink pans ", *texts[60:]]))
    (found,) = asr.align(trained, "a.wav")
    said = [
        w for w in whole.words if spans[3][0] < w.start < spans[20][0] or w.start > spans[40][0]
    ]
    near = [
        any(w.text == o.text and abs(w.start - o.start) < 0.04 for o in found.words) for w in said
    ]
    assert np.mean(near) > 0.95


def rightly_cut(run, spans):
    """The share of the words that are in an utterance that has their audio."""
    lines = list(read_json_lines(Path(run, "cut.jsonl")))

    def heard(start, end):
        return [
            w
            for own in lines
            if own["start"] < end - 0.3 and start + 0.3 < own["end"]
            for w in own["text"].split()
        ]

    return np.mean([word in heard(a, b) for a, b, text in spans for word in text.split()])


def test_a_long_recording_is_cut_by_its_subtitles_or_by_a_model(trained, corpus):
    spans = joined("c/a.wav", read_corpus(corpus / "train")[:64])
    late = [asr.Word(text, a + 0.3, b + 0.3, speaker=str(a)) for a, b, text in spans[4:]]
    Path("c/a.srt").write_text("".join(srt_text([asr.Word(w.text, w.start, w.end)]) for w in late))
    assert "cut it into utterances" in " ".join(asr.check("c")["remarks"])
    assert asr.train("c", "cued", **QUICK)["train_utterances"] > 15
    assert rightly_cut("cued", spans[4:]) > 0.85
    Path("c/a.txt").write_text(" ".join(text for _, _, text in spans[4:]))
    asr.train("c", "known", init=trained, **QUICK)
    assert rightly_cut("known", spans[4:]) > 0.95
    assert len(read_corpus(Path("known/cut.jsonl"))) > 15


def test_a_long_recording_is_cut_with_no_times_and_no_model(data):
    parts = read_corpus(data / "data/mboshi/train")[:70]
    spans = joined("c/a.wav", parts)
    del spans[:4]
    Path("c/a.txt").write_text(" ".join(text for _, _, text in spans))
    asr.train("c", "run", **QUICK)
    assert rightly_cut("run", spans) > 0.9
    joined("c/a.wav", read_corpus(data / "data/librispeech_mini/dev")[:20])
    with pytest.raises(HubbubError, match="will not align"):
        asr.train("c", "other", **QUICK)
    assert "--init" in Path("other/skipped.tsv").read_text()


def test_a_wider_network_is_the_same_function():
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(size=s).astype("f4"), rng.normal(size=s[0])) for s in ((4, 3), (5, 4), (2, 5))
    ]
    wider, rows = growth._widened(layers, [8, 6], rng), rng.normal(size=(9, 3))
    before, after = (
        MlpLayers(own).stream(0, lambda x, w, b: x @ w.T + b)(rows) for own in (layers, wider)
    )
    assert [len(bias) for _, bias in wider] == [8, 6, 2]
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_small_model_grows_with_its_corpus(trained, corpus, monkeypatch):
    """The corpus passes for ten times its size."""
    monkeypatch.setattr(growth, "for_corpus", lambda s, f, h, n: for_corpus(s, f, 10 * h, n))
    first = json.loads((trained / "summary.json").read_text())
    quick = QUICK | {"overrides": [*BRIEF[:3], "ce.rate=1e-3"]}
    second = asr.train(corpus / "train", "two", dev=corpus / "dev", init=trained, **quick)
    assert second["states"] > first["states"] and second["wer"] < first["ce"]["wer"] + 10


def test_boundaries_move_to_the_changes_and_keep_their_order():
    rng, truth = np.random.default_rng(0), np.array([0.2, 0.313, 0.45, 0.7])
    pitch = np.array([0, 300, 2500, 900, 0])[np.searchsorted(truth, np.arange(16000) / 16000)]
    samples = 3000 * np.sin(2 * np.pi * np.cumsum(pitch) / 16000) + rng.normal(0, 30, 16000)
    found = sharpened(samples.astype("f4"), 16000, truth + np.array([-0.04, 0.02, -0.03, 0.03]))
    np.testing.assert_allclose(found, truth, atol=0.006)
    for times in (np.unique(rng.integers(0, 101, 60)) / 100 for _ in range(20)):
        assert np.diff(sharpened(samples.astype("f4"), 16000, times)).min() > 0
