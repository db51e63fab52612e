"""Corpora in the layouts that people keep them in."""

import json

import parselmouth
import pytest
from parselmouth.praat import call

from hubbub import HubbubError
from hubbub.base.files import file_for
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpus import read_corpus, read_inputs
from hubbub.formats.lexicon import read_lexicon
from hubbub.formats.textgrid import textgrid_text
from support.annotations import eaf

ODD = '<script> "a" =1+1 ../x ! 3 item [2]:'


def folder(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def rows(path, **terms):
    return [(u.key, u.speaker, u.words and " ".join(u.words)) for u in read_corpus(path, **terms)]


def test_transcripts_beside_the_audio(tmp_path, caplog):
    files = {
        "é a/my take.WAV": "",
        "é a/my take.TXT": "One,\r\ntwo".encode("utf-16"),
        "b/x.mp3": "",
    }
    files |= {"b/x.lab": "three", "b/y.flac": "", "b/z.txt": "four", "__MACOSX/b/._x.mp3": ""}
    assert rows(folder(tmp_path / "all", files).parent) == [
        ("x", "b", "three"), ("y", "b", None), ("my_take", "é_a", "One, two"),
    ]  # fmt: skip
    assert "z.txt" in caplog.text


def test_librispeech_and_parallel_folders(tmp_path):
    files = {"19/198/19-198-0.flac": "", "19/198/19-198.trans.txt": "19-198-0 A B\n19-198-1 C"}
    found = read_corpus(folder(tmp_path / "l", files))
    assert [(u.speaker, u.words, bool(u.audio)) for u in found[:1]] == [("19", ("A", "B"), True)]
    assert (found[1].audio, found[1].where[-6:]) == (None, ".txt:2")
    files = {f"{kind}/{name}/1.{kind}": name for kind in ("wav", "txt") for name in "pq"}
    assert rows(folder(tmp_path / "v", files)) == [("p/1", "p", "p"), ("q/1", "q", "q")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("validated.tsv", 'client_id\tpath\tsentence\ns\ta.mp3\t"Hi, you\ns\tb.mp3\tyes"\n'),
        (
            "metadata.csv",
            'file_name,transcription,speaker\nclips/a.mp3,"""Hi, you",s\nb.mp3,"yes""",s',
        ),
        (
            "manifest.csv",
            '\ufeffMy list\r\n\r\nText;Speaker;File\r\n"""Hi, you";s;a.mp3\r\nyes";s;b.mp3',
        ),
        ("metadata.csv", 'a|"Hi, u|"Hi, you\nb|yes"|yes"\n'),
        (
            "manifest.json",
            "\n".join(
                json.dumps({"audio_filepath": path, "duration": 1, "text": text, "speaker": "s"})
                for path, text in (("clips/a.mp3", '"Hi, you'), ("clips\\b.mp3", 'yes"'))
            ),
        ),
    ],
)
def test_manifests(tmp_path, name, text):
    folder(tmp_path, {name: text, "clips/a.mp3": "", "clips/b.mp3": ""})
    for found in (read_corpus(tmp_path), read_inputs([tmp_path / name])):
        assert [(u.key, u.words, u.end) for u in found] == [
            ("a", ('"Hi,', "you"), None), ("b", ('yes"',), None),
        ]  # fmt: skip
        assert all(
            u.audio.is_file() and u.speaker == (("|" in text and u.key) or "s") for u in found
        )


def test_a_manifest_may_cut_a_recording(tmp_path):
    path = folder(tmp_path, {"m.csv": "path;offset;duration;text\na.wav;1,5;2;x\n"}) / "m.csv"
    (found,) = read_corpus(path)
    assert (found.key, found.recording, found.start, found.end) == ("a-00001500", "a", 1.5, 3.5)


@pytest.mark.parametrize("saving", ["Save as text file", "Save as short text file"])
def test_textgrids_go_to_praat_and_come_back(tmp_path, saving):
    tiers = {
        'the "words"': [(0.5, 1.25, ODD), (2, 3, "naïve 名")],
        "notes": [(0, 1, "x"), (0.5, 2, "y")],
    }
    path = folder(tmp_path, {"a.TextGrid": textgrid_text(tiers, 4), "a.wav": ""}) / "a.TextGrid"
    grid = parselmouth.read(str(path))
    assert (call(grid, "Get label of interval", 1, 2), call(grid, "Get number of tiers")) == (
        ODD,
        3,
    )
    call(grid, "Insert point tier", 1, "bells")
    call(grid, "Insert point", 1, 0.7, "ding")
    call(grid, saving, str(path))
    found = [(u.start, u.end, " ".join(u.words)) for u in read_corpus(tmp_path, Reading(["THE*"]))]
    assert found == tiers['the "words"']
    with pytest.raises(HubbubError, match=r"has the tiers .*'notes'.* --tier"):
        read_corpus(tmp_path)
    path.write_text(textgrid_text(tiers, 4)[:-30])
    with pytest.raises(HubbubError, match=r"a\.TextGrid:\d+: this is not a whole"):
        read_corpus(tmp_path)


def test_elan_tiers_give_only_what_is_annotated(tmp_path):
    spans = [(1, 2.5, "a <b> c"), (3, 4, ""), (7, 8, "d")]
    folder(tmp_path, {"notes.eaf": eaf(spans, "my%20talk.wav", origin=500), "my talk.wav": ""})
    for place in (tmp_path, tmp_path / "notes.eaf"):
        found = read_corpus(place, Reading(["tx@*"]))
        assert [(u.start, u.end, u.words, u.speaker, u.audio.name) for u in found] == [
            (1.5, 3.0, ("a", "<b>", "c"), "Ann_Lee", "my talk.wav"),
            (7.5, 8.5, ("d",), "Ann_Lee", "my talk.wav"),
        ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.wav": ""}, "put a .txt of the same name"),
        ({"train/wav.scp": "", "train/a.wav": ""}, r"name \S+train"),
        ({"a.wav": "", "a.lab": "0 1200000 sil\n1200000 2500000 a"}, "times and labels"),
        ({"a.wav": "", "a.eaf": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}, "declares entities"),
        ({"a.wav": "", "a.mp3": "", "a.txt": "x"}, "both get the id 'a'"),
        ({"metadata.csv": "file_name,label\na.wav,x"}, "no column for the text"),
        ({"metadata.csv": "path,text\na.wav,x, y\nb.wav,z"}, "csv:2: this row has 3 cells"),
        ({"train.jsonl": '{"path": "a.wav", "text": "x"}\n{"path": '}, "jsonl:2: this is not JSON"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(HubbubError, match=message):
        read_corpus(folder(tmp_path, files))


@pytest.mark.parametrize(
    "text",
    [
        "ma\tm a3\nit IH1 T\nit(2) IH0 T",
        "My own lexicon\n# Exported today\nma m a3\nit IH T",
        "Word;Phones\nma;m a3\nit;\u02c8IH T",
        '"ma","m a3"\n"it","IH T"',
    ],
)
def test_a_lexicon_loses_stress_and_keeps_tone(tmp_path, text):
    path = folder(tmp_path, {"lexicon": text}) / "lexicon"
    assert read_lexicon(path) == {"ma": {("m", "a3"): 1}, "it": {("IH", "T"): 1}}


def test_no_id_names_a_file_outside_its_folder_or_anothers(tmp_path):
    keys = ["../x", "/etc/x", "a/../../x", "..", "a\\b", "a%5Cb", "a//b", "a/b", 999 * "é", "\0"]
    paths = {file_for(tmp_path, key, ".srt") for key in keys}
    assert len(paths) == len(keys)
    assert all(
        path.resolve().is_relative_to(tmp_path) and len(path.name.encode()) < 255 for path in paths
    )
