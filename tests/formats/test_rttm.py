import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.formats.conversations import read_conversations
from hubbub.formats.rttm import Turn, read_rttm, read_uem, rttm_text
from hubbub.formats.tape import Tape, tape_writer

LINE = "SPEAKER {} 1 0.5 1.25 <NA> <NA> Zoë <NA> <NA>\n"
TURNS = [Turn(0.5, 1.75, "Zoë")]


@pytest.mark.parametrize(
    "content",
    [
        LINE.format("a").replace("\n", "\r\n").encode("utf-16"),
        LINE.format("a").replace(" ", "\t").replace(".", ",").encode("utf-8-sig"),
        ";; note\n\nSPKR-INFO a 1 <NA> <NA> <NA> unknown Zoë <NA>\n"
        "speaker a 1 .5 1.25 <NA> <NA> Zoë".encode(),
        "SPEAKER a 1 0.5 1.25 <NA> <NA> Zoe\u0308 0.9 <NA>".encode(),
        "SPEAKER a 1 0.5 1.25 <NA> <NA> Zoë <NA>".encode(),
        rttm_text({"a": TURNS}).encode(),
    ],
)
def test_rttm_as_people_save_it(tmp_path, content):
    (tmp_path / "a.RTTM").write_bytes(content)
    assert read_rttm(tmp_path / "a.RTTM") == read_rttm(tmp_path) == {"a": TURNS}


@pytest.mark.parametrize("name", ["Ann Lee", "speaker 1"])
def test_names_with_spaces(tmp_path, name):
    (tmp_path / "r").write_text(f"SPEAKER my talk 1 0 1 <NA> <NA> {name} <NA> <NA>")
    assert read_rttm(tmp_path / "r") == {"my talk": [Turn(0, 1, name)]}


@pytest.mark.parametrize(
    ("read", "line", "message"),
    [
        (read_rttm, "a 1 0 30", "not a line of RTTM"),
        (read_rttm, "SPEAKER a 1 2 -1 <NA> <NA> x <NA> <NA>", "the duration is '-1'"),
        (read_rttm, "SPEAKER a 1 nan 1 <NA> <NA> x <NA> <NA>", "the start is 'nan'"),
        (
            read_rttm,
            "SPEAKER a 1 0 1 <NA> <NA> <NA> <NA> <NA>",
            "the eighth field names no speaker",
        ),
        (read_uem, "a 1 5 2", "the end is before the start"),
        (read_uem, LINE.format("a"), "not a line of UEM"),
    ],
)
def test_bad_lines(tmp_path, read, line, message):
    (tmp_path / "file").write_text(f"\n{line}")
    with pytest.raises(HubbubError, match=f"file:2: .*{message}"):
        read(tmp_path / "file")


def test_files_side_by_side(tmp_path):
    texts = {
        "my talk.rttm": LINE.format("<NA>"),
        "b.rttm": "",
        "all.rttm": LINE.format("gone") + LINE.format("c"),
    }
    for name, text in (texts | {"c.uem": "c 1 0 1\nc 1 0.5 2"}).items():
        (tmp_path / name).write_text(text)
    for name in ("my talk.WAV", "b.flac", "c.mp3", "d.wav"):
        (tmp_path / name).touch()
    found = {c.key: (bool(c.audio), c.turns, c.regions) for c in read_conversations(tmp_path)}
    assert found == {
        "my_talk": (True, TURNS, None),
        "b": (True, [], None),
        "c": (True, TURNS, [(0, 2)]),
        "d": (True, None, None),
        "gone": (False, TURNS, None),
    }
    (tmp_path / "system.rttm").write_text(LINE.format("c").replace("0.5", "0.7"))
    with pytest.raises(HubbubError, match="different turns for 'c'"):
        read_conversations(tmp_path)


def test_a_tape_gives_back_any_stretch_and_notices_a_cut(tmp_path):
    with tape_writer(tmp_path / "a.tape") as add:
        add(np.arange(5, dtype=np.int16), "first"), add(np.arange(10, 14, dtype=np.int16), "second")
    tape = Tape(tmp_path / "a.tape")
    assert (tape.read(0, 3, 9).tolist(), tape.read(1, 1, 2).tolist()) == ([3, 4], [11, 12])
    (tmp_path / "a.tape").write_bytes(b"\0\0")
    with pytest.raises(HubbubError, match="damaged"):
        Tape(tmp_path / "a.tape")
