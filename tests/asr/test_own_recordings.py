"""Checking, aligning, and transcripts with times."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import parselmouth
import pytest
import soundfile
from parselmouth.praat import call

from hubbub import HubbubError, asr
from hubbub.asr.lang.espeak import espeak
from hubbub.dialogue import _changes, _spoken_in, with_speakers
from hubbub.formats.audio import resample
from hubbub.formats.automata import Lattice
from hubbub.formats.corpus import read_corpus
from hubbub.formats.rttm import Turn
from hubbub.scoring import word_errors
from hubbub.search.confidence import confidences
from support.annotations import as_pympi_reads
from support.commands import hubbub


@pytest.fixture(scope="module")
def aligned(trained, corpus):
    return list(asr.align(trained, corpus / "train", workers=1))


@pytest.fixture(scope="module")
def long(corpus, tmp_path_factory):
    """Some utterances end to end, and where each starts."""
    parts, folder = read_corpus(corpus / "train")[::2], tmp_path_factory.mktemp("long")
    sounds = [soundfile.read(part.audio)[0] for part in parts]
    soundfile.write(folder / "all.wav", np.concatenate(sounds), 8000)
    (folder / "all.txt").write_text("\n".join(" ".join(p.words).capitalize() + "." for p in parts))
    return folder / "all.wav", np.cumsum([0, *map(len, sounds)]) / 8000


def test_check_lists_every_problem_with_its_line_and_changes_nothing(corpus, tmp_path):
    folder = shutil.copytree(corpus / "dev", tmp_path / "c")
    (folder / "audio/m7-01.wav").unlink()
    (folder / "audio/m7-02.wav").write_bytes((folder / "audio/m7-02.wav").read_bytes()[:9000])
    soundfile.write(folder / "audio/m7-03.wav", np.zeros(9000), 16000)
    said = (folder / "text").read_text().splitlines()
    said[4:7] = "m7-04 ...", "m7-05" + " boxes" * 99, "m7-06 zorp"
    (folder / "text").write_text("\n".join([*said, said[0]]))
    (lexicon := tmp_path / "lexicon").write_text("a\nb\n" + (corpus / "lexicon.txt").read_text())
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    shown = hubbub("check", folder, "--lexicon", lexicon, fails=True).stdout
    for expected in (
        "error: .*text:21: the id 'm7-00'", "error: .*lexicon:1: 'a'", "error: .*lexicon:2: 'b'",
        "scp:2.*'m7-01': missing audio", "scp:3.*truncated", "scp:4.*silent", "text:5: .*empty",
        ":6: .*will not align", "note: .*zorp", "note: .*sample rates", "15 usable .* minutes",
    ):  # fmt: skip
        assert re.search(expected, shown), (expected, shown)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(HubbubError, match="3 problems"):
        asr.train(folder, tmp_path / "run", lexicon=lexicon)
    assert not (tmp_path / "run").exists()


def test_words_are_aligned_where_they_were_put(trained, tmp_path):
    samples, truth = np.random.default_rng(0).normal(0, 300, 4 * 8000), []
    for start, word in ((0.4, "bring"), (1.5, "nine"), (3.0, "boxes")):
        sound = resample(espeak().say(word, "en-US+m1", 170, 50, 0).astype("f4"), 22050, 8000)
        samples[int(8000 * start) :][: len(sound)] += sound
        truth.append(start + np.flatnonzero(np.abs(sound) > 400)[[0, -1]] / 8000)
    soundfile.write(tmp_path / "a.wav", samples / 32768, 8000)
    (tmp_path / "a.txt").write_text("Bring nine boxes!")
    (found,) = asr.align(trained, tmp_path)
    np.testing.assert_allclose([(word.start, word.end) for word in found.words], truth, atol=0.15)
    assert [phone.text for phone in found.phones[4:7]] == list(espeak().phones("nine", "en-US"))


def test_a_long_file_aligns_as_its_parts_do(trained, aligned, long):
    (whole,), starts = asr.align(trained, long[0]), long[1]
    assert whole.seconds > 130
    parts = zip(aligned[::2], starts, strict=False)
    expected = [(at + word.start, at + word.end) for part, at in parts for word in part.words]
    apart = np.abs(np.subtract([(word.start, word.end) for word in whole.words], expected))
    assert np.mean(apart <= 0.04) > 0.85


def test_align_gives_reasons_and_odd_ids_stay_inside(trained, corpus, tmp_path):
    good = read_corpus(corpus / "train")[0]
    text = " ".join(good.words)
    entries = {"../../up": f'<script> "{text}" =1+1', "many": 30 * f"{text} ", "none": ""}
    entries["year"] = entries["many"] + "1984"
    lines = (json.dumps({"id": k, "path": str(good.audio), "text": t}) for k, t in entries.items())
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    out = tmp_path / "a/b/out"
    hubbub("asr", "align", trained, tmp_path / "m.jsonl", "--out", out, fails=True)
    failed = [json.loads(line) for line in (out / "failed.jsonl").read_text().splitlines()]
    assert [each["error"].partition(":")[0] for each in failed] == [
        "will not align",
        "empty transcript",
        "will not align",
    ]
    assert ["numbers out (1984)" in each["error"] for each in failed] == [False, False, True]
    (path,) = tmp_path.rglob("*.TextGrid")
    grid = parselmouth.read(str(path))
    labels = [
        call(grid, "Get label of interval", 2, n + 1)
        for n in range(call(grid, "Get number of intervals", 2))
    ]
    assert path.is_relative_to(out) and " ".join(labels).split() == [
        "<script>",
        *good.words,
        "=1+1",
    ]
    assert (out / "words.ctm").read_text().split()[4::5] == ["<script>", *good.words, "=1+1"]


def test_recognized_words_have_times_and_the_wrong_ones_less_confidence(trained, corpus, aligned):
    heard = list(asr.transcribe(trained, corpus / "train", workers=1))
    sure = {True: [], False: []}
    for ours, truth in zip(heard, aligned, strict=True):
        for word in ours.words:
            right = any(
                w.text == word.text and abs(w.start - word.start) < 0.1 for w in truth.words
            )
            sure[right].append(word.confidence)
    assert len(sure[True]) > 3 * len(sure[False])
    assert np.mean(sure[False]) + 0.1 < np.mean(sure[True]) <= 1


def test_confidence_is_the_chance_of_the_word():
    source, target, word = np.array([[0, 0, 1, 1], [1, 1, 2, 2], [1, 2, 3, 0]], np.int32)
    costs, nothing = -np.log([0.7, 0.3, 0.9, 0.1]), np.zeros(5, int)
    lattice = Lattice(source, target, word, costs, nothing[1:], nothing, nothing[:0], 3)
    np.testing.assert_allclose(confidences(lattice, costs, [1, 3]), [0.7, 0.9], atol=0.08)


def test_sentences_change_the_vocabulary(trained, corpus, tmp_path):
    said = {u.key: " ".join(u.words).replace("send", "cend") for u in read_corpus(corpus / "dev")}
    (tmp_path / "sentences").write_text("\n".join(text.title() + "." for text in said.values()))
    (tmp_path / "more").write_text(f"Cend {' '.join(espeak().phones('send', 'en-US'))}")
    terms = {"lm": tmp_path / "sentences", "lexicon": tmp_path / "more"}
    heard = {found.id: found.text for found in asr.transcribe(trained, corpus / "dev", **terms)}
    assert "cend" in " ".join(heard.values()) and word_errors(said, heard).wer < 8
    (tmp_path / "more").write_text("cend S EH N D")
    with pytest.raises(HubbubError, match="phones that the model lacks"):
        asr.Recognizer(trained, **terms)


def test_every_format_keeps_text_as_text(tmp_path):
    words = asr.Word("<b>&", 3661, 3661.5, 0.5, "A>"), asr.Word("-->", 3670, 3670.25, 1.0, "B")
    one = asr.Transcript("a", "<b>& -->", 4000, words=words, recording="a", recording_seconds=4000)
    expected = {
        "txt": "a A>: <b>&\na B: -->\n",
        "ctm": "a 1 3661.000 0.500 <b>& 0.50 lex A>\na 1 3670.000 0.250 --> 1.00 lex B\n",
        "srt": "1\n01:01:01,000 --> 01:01:01,500\nA&gt;: &lt;b&gt;&\n\n"
        "2\n01:01:10,000 --> 01:01:10,250\nB: --&gt;\n\n",
        "vtt": "WEBVTT\n\n01:01:01.000 --> 01:01:01.500\n<v A&gt;>&lt;b&gt;&amp;\n\n"
        "01:01:10.000 --> 01:01:10.250\n<v B>--&gt;\n\n",
    }
    for suffix, text in expected.items():
        asr.write([one], tmp_path / f"x.{suffix}")
        assert (tmp_path / f"x.{suffix}").read_text() == text
    asr.write([one, replace(one, recording="../b")], tmp_path / "out", "textgrid")
    grids = [parselmouth.read(str(path)) for path in (tmp_path / "out").rglob("*.TextGrid")]
    assert [call(grid, "Get tier name", 1) for grid in grids] == ["A>", "A>"]


def test_several_recordings_are_not_squeezed_into_one_subtitle_file(trained, corpus, tmp_path):
    command = "asr", "transcribe", trained, corpus / "dev", "--out", tmp_path / "all.srt"
    assert "need a file each" in hubbub(*command, fails=True).stderr
    assert not list(tmp_path.iterdir())


def test_a_word_goes_to_whoever_speaks_most_of_it_or_nearest():
    words = [asr.Word("", *span) for span in ((0.8, 1.1), (0.9, 1.5), (5, 6))]
    found = _spoken_in(words, [Turn(0, 1, "a"), Turn(1, 2, "b"), Turn(7, 9, "c")])
    assert [word.speaker for word in found] == ["a", "b", "c"]


def test_who_said_what(trained, corpus, tmp_path):
    halves = [
        np.concatenate(
            [soundfile.read(corpus / f"train/audio/{voice}-0{n}.wav")[0] for n in range(5)]
        )
        for voice in ("m1", "f2")
    ]
    soundfile.write(tmp_path / "talk.wav", np.concatenate(halves), 8000)
    flags = "--diarize", "--speakers", 2, "--format", "json"
    (found,) = json.loads(hubbub("asr", "transcribe", trained, tmp_path, *flags).stdout)
    right = [
        (w["speaker"] == "speaker1") == (w["end"] * 8000 < len(halves[0])) for w in found["words"]
    ]
    assert len(right) > 20 and np.mean(right) > 0.9
    talk, out = tmp_path / "talk.wav", tmp_path / "talk.eaf"
    asr.write(with_speakers(asr.transcribe(trained, talk), talk, speakers=2), out)
    assert list(as_pympi_reads(out)) == ["speaker1", "speaker2"]
    said = {u.key: " ".join(u.words) for u in read_corpus(corpus / "train")}
    truth = {who: [said[f"{who}-0{n}"] for n in range(5)] for who in ("f2", "m1")}
    assert word_errors({"talk": truth}, out, speakers=True).wer < 20


def test_recognition_is_cut_where_the_floor_passes_on():
    turns = [(0, 4, "a"), (1, 2, "b"), (3.6, 6, "b"), (6.2, 6.4, "a"), (7, 8, "b"), (9, 10, "a")]
    assert _changes([Turn(*turn) for turn in turns]) == [3.8, 8.5]
