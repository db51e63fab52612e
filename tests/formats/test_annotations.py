"""ELAN files and TextGrids as pympi, the schema and Praat see them, and corpora as they come."""

# ruff: noqa: RUF001 - the phonetic letters are meant

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
import xmlschema

from hubbub import HubbubError, asr
from hubbub.asr.data.corpus import read_sources
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpus import read_corpus
from hubbub.formats.subtitles import read_subtitles
from hubbub.formats.textgrid import textgrid_text
from hubbub.hmm.graphemes import letters_of
from hubbub.scoring import boundary_errors, word_errors
from support.annotations import as_praat_reads, as_pympi_reads

HOSTILE = '=1+1 "</ANNOTATION_VALUE>" &amp; ]]> !intervals [9]: \u05e9\u05dc\u05d5\u05dd \U0001f600'
SEGMENTS = [
    asr.Word(HOSTILE, 0.5, 2.0, 0.9, '<A&"B>'),
    asr.Word("both at once", 1.0, 2.5, 0.2, "Bo"),
    asr.Word("over herself", 2.25, 3.0, 0.5, "Bo"),
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sound(name, seconds=1.0):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, int(8000 * seconds)), 8000)
    return Path(name).absolute()


def talk():
    source = (str(sound("talk é.wav", 4)),)
    return [asr.Transcript("t", "", 4, None, (), (), "t", 4, (), tuple(SEGMENTS), source)]


@pytest.mark.parametrize(("end", "read"), [("eaf", as_pympi_reads), ("TextGrid", as_praat_reads)])
def test_overlaps_and_hostile_text_reach_the_editors_and_come_back(end, read):
    asr.write(talk(), path := Path(f"talk é.{end}"))
    tiers = {name: own for name, own in read(path).items() if own}
    assert list(tiers) == ['<A&"B>', "Bo", "Bo 2"]
    assert list(tiers.values()) == [[(s.start, s.end, s.text)] for s in SEGMENTS]
    back = [(" ".join(u.words), u.start, u.end, u.speaker) for u in read_corpus(path)]
    assert back == [(s.text, s.start, s.end, s.speaker) for s in SEGMENTS]


def test_an_elan_file_is_valid_and_finds_its_media_after_a_move():
    if not (schema := os.environ.get("HUBBUB_EAF_SCHEMA")):
        pytest.skip("set HUBBUB_EAF_SCHEMA to EAFv3.0.xsd")
    Path("old").mkdir(), os.chdir("old")
    asr.write(talk(), "drafts/a.eaf")
    asr.write_alignments(talk(), "aligned", "eaf")
    for path in ("drafts/a.eaf", "aligned/t.eaf"):
        xmlschema.validate(path, schema)
    os.chdir(".."), Path("old").rename("new")
    for folder in ("new/drafts", "new/aligned"):
        found = read_corpus(Path(folder))
        assert len(found) == 3 and found[0].audio.samefile("new/talk é.wav")


def test_the_most_doubtful_segment_is_first_and_no_formula():
    asr.write(talk(), "a.txt", doubts="doubts.csv")
    rows = list(csv.DictReader(Path("doubts.csv").read_text().splitlines()))
    assert [row["text"] for row in rows] == ["both at once", "over herself", f"'{HOSTILE}"]


def test_a_published_layout_needs_only_the_flags_that_check_names():
    for name in (f"{who}_2015_{n}" for who in ("abi", "kou") for n in range(4)):
        sound(f"c/{name}.wav")
        for end, text in (("mb", "Wá la"), ("mb.cleaned", "wa la"), ("fr", "il est")):
            Path(f"c/{name}.{end}").write_text(text)
    told = " ".join((found := asr.check("c"))["errors"] + found["remarks"])
    assert "--transcripts '{stem}.mb.cleaned'" in told and "--speaker-pattern '^[^_]+'" in told
    found = asr.check("c", transcripts="{stem}.mb.cleaned", speaker_pattern="^[^_]+")
    assert (found["errors"], found["utterances"], found["speakers"]) == ([], 8, 2)
    assert found["phones"] == {"a": 16, "w": 8, "l": 8}
    heard = {path.stem: "il est" for path in Path("c").glob("*.wav")}
    assert word_errors("c", heard, transcripts="{stem}.fr").wer == 0
    for flags, cause in (
        ({"transcripts": "{stem}.gr"}, "names no file"),
        ({"transcripts": "{stem}.mb", "speaker_pattern": "^x"}, "finds no speaker"),
    ):
        assert cause in asr.check("c", **flags)["errors"][0]
    with pytest.raises(HubbubError, match="no regular expression"):
        asr.check("c", speaker_pattern="(")


def test_words_in_a_folder_beside_the_audio(data):
    home = data / "cases/recordings/wrong-txt"
    assert "'../words/{stem}.words'" in asr.check(home / "wavs")["errors"][0]
    found = read_corpus(home / "wavs", Reading(transcripts="../words/{stem}.words"))
    assert found[1].words == tuple((home / "words/1.words").read_text().split())


def test_corpora_may_share_names_but_not_audio():
    for folder in "ab":
        sound(f"{folder}/1.wav"), Path(f"{folder}/1.txt").write_text(folder)
    assert [u.words for u in read_sources(["a", "b"]).train] == [("a",), ("b",)]
    assert "of the same audio" in asr.check(["a", "b", "a"])["errors"][0]


def test_subtitles_lose_their_styles_and_their_notes():
    Path("a.srt").write_text(
        "1\n0:00:01,5 --> 00:00:02,000\n<i>One</i>\n12\n\n2\n01:00:00,0 --> 1:0:1,0"
    )
    Path("a.vtt").write_text(
        "WEBVTT\n\nNOTE no\n\nid\n00:01.500 --> 00:02.000 line:0\n<v A>R&amp;B"
    )
    assert read_subtitles(Path("a.srt")) == [(1.5, 2, "One 12"), (3600, 3601, "")]
    assert read_subtitles(Path("a.vtt")) == [(1.5, 2, "R&B")]
    Path("a.srt").write_text("1\n00:00:01,500 -> 00:00:02,000\nOne")
    with pytest.raises(HubbubError, match=r"a.srt:\d: found"):
        read_subtitles(Path("a.srt"))


@pytest.mark.parametrize(
    ("word", "phones"),
    [
        ("tʰaːkʷ", "tʰ aː kʷ"),
        ("ma˥˩ma³⁵", "m a˥˩ m a³⁵"),
        ("ⁿdaᵐba", "ⁿd a ᵐb a"),
        ("ˈʻaʔ", "ʻ a ʔ"),
    ],
)
def test_modifiers_stay_with_their_base(word, phones):
    assert letters_of(word, modifiers=True) == tuple(phones.split())


def test_rules_say_how_letters_sound_and_which_are_ignored():
    sound("a.wav"), Path("a.txt").write_text("Nggá:x, 'ama' ta=ku2 zo: " + 400 * "aku ")
    rules = "# consonants\nng N\nngg N g  # two\nx k s\n' ?\n\na: a:\n◌́\n2\n=\n"
    Path("rules").write_text(rules + "".join(f"{c}\t{c}\n" for c in "amtkuo"))
    lexicon = read_sources("a.wav", rules="rules").lexicon
    assert {word: " ".join(*own) for word, own in lexicon.items()} == {
        "nggá:x": "N g a: k s", "'ama'": "? a m a ?", "ta=ku2": "t a k u", "zo": "z o",
        "aku": "a k u",
    }  # fmt: skip
    told = "\n".join(asr.check("a.wav", rules="rules")["remarks"])
    assert "by itself: 'z' in zo (a.txt)\n" in told and "too rare" in told and "markup" not in told
    Path("rules").write_text("a a\nng,N")
    assert "rules:2: 'ng,N' is no rule" in asr.check("a.wav", rules="rules")["errors"][0]


def test_a_run_of_the_first_release_keeps_its_modifiers_apart():
    sound("a.wav"), Path("a.txt").write_text("tʰa")
    found = [list(read_sources("a.wav", edition=n).lexicon["tʰa"]) for n in (1, 2)]
    assert found == [[("t", "ʰ", "a")], [("tʰ", "a")]]


def test_boundary_errors_are_of_the_words_that_both_sides_have():
    words = [(0.1, 0.5, "One"), (0.5, 1.0, "sil"), (1.0, 1.5, "two"), (2.0, 2.5, "lost")]
    Path("a.TextGrid").write_text(textgrid_text({"words": words, "phones": words[:1]}, 3))
    Path("b.ctm").write_text("a 1 0.11 0.39 one\na 1 0.6 0.2 more\na 1 0.97 0.63 two\n")
    found = boundary_errors("a.TextGrid", "b.ctm").to_dict()
    assert found["mean_ms"] == pytest.approx((10 + 0 + 30 + 100) / 4)
