"""Ordinary files that are easy to misread: each is read rightly, or has a message that says why."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, asr, gcn
from hubbub.asr.data.corpus import read_sources
from hubbub.base.config import read_yaml
from hubbub.base.text import raw_lines
from hubbub.base.words import words_of
from hubbub.features.recordings import recording_batches
from hubbub.formats.arpa import read_arpa
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpus import read_corpus, read_inputs, whole_recordings
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph
from hubbub.formats.lexicon import read_lexicon
from hubbub.formats.rttm import read_rttm
from hubbub.formats.textgrid import textgrid_text
from hubbub.lm.text import sentences_in
from hubbub.scoring import word_errors
from support.annotations import eaf

RING = "".join(f"{n},{(n + 1) % 30}\n" for n in range(30))
GRID = textgrid_text({"t": [(0, 1, "a"), (1, 2, "b")]}, 2)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Four seconds in which channel 0 is steadily high, and channel 1 a little low."""
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", np.tile([0.5, -0.125], (32000, 1)), 8000)


def saved(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


def line(**fields):
    return json.dumps({"audio_filepath": "a.wav"} | fields) + "\n"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("m.csv", "a|He paid $5|He paid five dollars", ("He paid five dollars", 0, None)),
        ("m.csv", "path,text,start_sec,end_sec\na.wav,hi,0.5,2", ("hi", 0.5, 2)),
        ("m.csv", "path,text,Start (ms),duration_ms\na.wav,hi,500,1500", ("hi", 0.5, 2)),
        ("m.csv", "ID,duration,wav,start,stop,wrd\nu,1.5,a.wav,4000,16000,hi", ("hi", 0.5, 2)),
        ("m.csv", "path,text,start,end\na.wav,#N/A,NA,nan", (None, 0, None)),
        ("m.json", line(text=float("nan")), (None, 0, None)),
        ("m.json", line(text="hi", duration=2), ("hi", 0, 2)),
        ("m.json", line(text="hi", duration=3.9), ("hi", 0, None)),
        ("m.json", line(text="hi", duration="0:04", channel="BBC"), ("hi", 0, None)),
        ("m.json", line(text_filepath="words"), ("from a file", 0, None)),
    ],
)  # fmt: skip
def test_a_manifests_text_and_times(name, text, expected):
    saved("words", "from a\nfile\n")
    (found,) = read_inputs([saved(name, text)])
    assert (found.words and " ".join(found.words), found.start, found.end) == expected


def test_what_a_manifest_leaves_unused_is_named(caplog):
    path = saved("m.csv", "path,text,onset,start,end\na.wav,NULL,3,1,2")
    whole_recordings([path], noting=True)
    for note in ("not used: onset", "'NULL' is taken for a word", "offsets, durations and"):
        assert note in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "a.wav,hello, world\nb.wav,yes\nc.wav,no", "m.csv:1: this row has 3 cells"),
        ("m.csv", "a.wav|anna|hello there\nb.wav|boris|good morning", "no heading says which"),
        ("m.csv", "path,text,speaker\na.wav,anna\nb.wav,hi,bo", "m.csv:2: .* 2 of the table's 3"),
        ("m.csv", "path,text,start,end\na.wav,x,#N/A,2", "the start is '#N/A'"),
        ("m.csv", "path,text,text\na.wav,x,y", "two columns are named 'text'"),
        ("m.csv", b"PK\3\4\x14\0", "is a zip archive"),
        ("book.xlsx", b"PK\3\4\x14\0", "is a workbook"),
        ("a.txt", "1\n00:00:01,000 --> 00:00:02,000\nhi", "a list of times"),
        ("a.txt", "{\\rtf1\\ansi hi}", "is RTF"),
        ("a.TextGrid", b"ooBinaryFile\x08TextGrid\0", "binary form.*Save as text file"),
        ("a.TextGrid", '"Praat chronological TextGrid text file"\n0 2', "chronological form"),
        ("a.TextGrid", GRID.replace("intervals: size = 2", "intervals: size = 1"), "count is 1"),
    ],
)
def test_a_corpus_that_is_in_doubt_is_refused(name, text, message):
    with pytest.raises(HubbubError, match=message):
        read_corpus(saved(name, text))


@pytest.mark.parametrize("layout", ["kaldi", "manifest", "mixed"])
def test_an_utterance_is_heard_on_its_own_channel(layout, caplog):
    saved("k/wav.scp", "r ../a.wav"), saved("k/segments", "u r 0 3 0\nv r 0 3 1")
    saved("manifest.json", line(channel=0) + line(channel=1))
    saved("mixed.json", line(offset=0, duration=2, speaker="x") + line(offset=1, duration=2))
    (batch,) = recording_batches(
        read_inputs([Path("k" if layout == "kaldi" else f"{layout}.json")])
    )
    levels = [samples.mean() / 32768 for _, samples in batch[0].cut(8000)]
    assert levels == ([0.1875] * 2 if layout == "mixed" else [0.5, -0.125])
    assert ("channels are mixed" in caplog.text) == (layout == "mixed")


def test_elans_own_origin_its_order_and_its_blank_segments():
    other = '<MEDIA_DESCRIPTOR MEDIA_URL="x.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="4000"/>'
    text = eaf([(1, 2, "one two")], "a.wav").replace("<MEDIA", other + "<MEDIA")
    text = text.replace('ID="w0-0"', 'ID="w0-0" PREVIOUS_ANNOTATION="w0-1"')
    (found,) = read_corpus(saved("a.eaf", text), Reading(["tx*"]))
    assert (found.start, found.words) == (1, ("two", "one"))
    path = saved("a.eaf", eaf([(1, 2, "")], "a.wav").replace(">0<", "><"))
    assert [(u.start, u.end) for u in read_inputs([path], ["ref*"])] == [(1, 2)]
    with pytest.raises(HubbubError, match="no segment"):
        read_inputs([saved("a.TextGrid", textgrid_text({"t": []}, 2))], ["t"])


ONE_TWO = {"one": {("W", "AH", "N"): 1}, "two": {("T", "UW"): 1}}


@pytest.mark.parametrize(
    ("text", "more"),
    [
        ("word,phones\none two,W UW\none,W AH N\ntwo,T UW", {"one two": {("W", "UW"): 1}}),
        ("one\t120\tW AH N\ntwo\t8\tT UW\ntwo\t2\tT", {"two": {("T", "UW"): 1, ("T",): 0.25}}),
        ("one\tW AH N\t120\ntwo\tT UW\t8", {}),
        ("one\t1\t0.0\t0.0\t0.0\tW AH N\ntwo\tT UW", {}),
        ("one\t/W AH N/\ntwo\t/T UW/, /T/", {"two": {("T", "UW"): 1, ("T",): 1}}),
        ("hm\tnoise\none\tW AH N\ntwo\tT UW", {"hm": {("noise",): 1}}),
        ("one W AH N\ntwo T UW\noeuf 9 f", {"oeuf": {("9", "f"): 1}}),
    ],
)
def test_a_lexicons_layouts(text, more):
    assert read_lexicon(saved("lexicon", text)) == ONE_TWO | more


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("one\t/wʌn/\ntwo\t/tu/", "put spaces between the phones"),
        ("one\twʌn\nthree\tθɹi", "put spaces between the phones"),
        ("one\tW AH N\nfour\t('F', 'AO', 'R')", "lexicon:2: found"),
        ("a\tdua\tz u a\na\tla\tl a", "'dua' is in a cell of its own"),
        ("".join(f"w{n} a p{n}\n" for n in range(300)), "301 different phones"),
    ],
)
def test_an_implausible_lexicon_is_refused(text, message):
    with pytest.raises(HubbubError, match=message):
        read_lexicon(saved("lexicon", text))


def test_a_word_that_the_lexicon_lists_is_found_as_written():
    saved("a.txt", '"Uh-oh," ma:ta sol·la! L\'eau: eau-de-vie ba: ba.')
    entries = "uh-oh O,ma:ta M,sol·la S,l' L,eau O,de D,vie V,eau-de-vie X,ba: B A A,ba B A"
    found = read_sources("a.wav", lexicon=saved("lexicon", entries.replace(",", "\n")))
    assert " ".join(found.train[0].words) == "uh-oh ma:ta sol·la l'eau eau de vie ba: ba"
    assert not found.unknown and found.lexicon["l'eau"] == {("L", "O"): 1}
    assert found.lexicon["ba"] == {("B", "A"): 1}


def test_numbers_are_no_transcripts_but_digits_are():
    Path("c").mkdir()
    Path("a.wav").rename("c/a.wav"), saved("c/a.words", "stop")
    saved("c/a.txt", "0 21")
    assert "are numbers" in (error := asr.check("c")["errors"][0]) and "'{stem}.words'" in error
    saved("c/a.txt", "0 2 1")
    assert not asr.check("c")["errors"]


def test_markup_is_named_and_is_no_phone(caplog):
    saved("a.txt", "go <nine one!> a=b# [door slams] <unk>")
    found = read_sources("a.wav")
    assert {p for own in found.lexicon.values() for sounds in own for p in sounds} == set("gonieab")
    assert "markup" in caplog.text and "[door_slams]" in found.train[0].words
    assert words_of("[these five words are said]")[0] == "these"


def test_turkish_capitals():
    sides = {"u": "ISPARTA İÇİN"}, {"u": "\u0131sparta için"}
    assert word_errors(*sides, language="tr").wer == 0 and word_errors(*sides).wer == 50


def test_a_stray_carriage_return_is_a_space_and_is_named(caplog):
    assert list(raw_lines(saved("text", "u one\rtwo\nv x\r\r\n"))) == [(1, "u one two"), (2, "v x")]
    assert "text:1: a carriage return" in caplog.text
    assert [text for _, text in raw_lines(saved("text", "a\rb\rc\n"))] == ["a", "b", "c"]


def test_an_arpa_word_may_hold_any_other_space():
    words = ["20\xa0000", "\u3000", "\v"]
    rows = "".join(f"-1\t{word}\n" for word in ("</s>", "<s>", *words))
    path = saved("lm.arpa", f"\\data\\\nngram 1=5\n\\1-grams:\n{rows}\\end\\\n")
    assert list(read_arpa(path).words) == words


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_yaml, "c.yaml", "seed: 2024-13-45", "month must be"),
        (lambda p: list(sentences_in(p)), "g", "#JSGF V1.0;\ngrammar c;", "JSGF.*--grammar"),
        (read_rttm, "r", "".join(f"SPEAKER m 1 0 1 <NA> <NA> S {n} <NA>\n" for n in "12"), "'S 2'"),
        (read_rttm, "r", "SPEAKER m 1 0 1 <NA> <NA> Ann Lee", "has a space"),
    ],
)  # fmt: skip
def test_other_files_in_doubt(read, name, text, message):
    with pytest.raises(HubbubError, match=message):
        read(saved(name, text))


def labelled(value):
    return "node,label\n" + "".join(f"{n},{value(n)}\n" for n in range(30))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"e.csv": "0,1,0,1\n1,0,1,0\n0,1,0,1\n1,0,1,0"}, "adjacency matrix"),
        ({"e.csv": ";a;b;c\na;0;1;0\nb;1;0;1\nc;0;1;0"}, "adjacency matrix"),
        ({"e.csv": "0,2.0\n2,3.0"}, r"'2\.0' \(e\.csv:1\) and '2' \(e\.csv:2\)"),
        ({"e.csv": "1.0e+00 2.0e+00", "labels": "node,label\n1,x"}, "would be two nodes"),
        ({"e.csv": "a,b\n#N/A,a"}, "e.csv:2: a node id is '#N/A'"),
        ({"e.csv": "".join(f"{n} 1 {9999 * n}\n" for n in range(30))}, "times or weights"),
        ({"e.gexf": "<?xml ?>"}, "is GEXF"),
        ({"e.txt": "%%MatrixMarket matrix\n2 2 1\n1 2 1"}, "is Matrix Market"),
        ({"e.parquet": "PAR1"}, "e.parquet cannot be read"),
        ({"e.csv": RING, "features": '{"0": [2, 11]}'}, "is JSON"),
        ({"e.csv": RING, "features": "node;x;y\n0;12.500;1,5"}, "'12.500' may be 12500"),
        (
            {"e.csv": RING, "features": 'node,f\n0,"1.5, -0.4, 3"\n1,"1, 2"'},
            ":3: .* 2 numbers here",
        ),
        ({"e.csv": RING, "features": "node,train_mask,x\n0,True,1"}, "is a split"),
        ({"e.csv": RING, "labels": "node,label\nn1,x\nn2,y\n3,x"}, "like 'n1'.* like '0'"),
        ({"e.csv": RING, "labels": labelled(lambda n: f"n{n}")}, "may be ids"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(files, message):
    graph, *tables = (saved(name, text) for name, text in files.items())
    with pytest.raises(HubbubError, match=message):
        gcn.train(graph, "run", **{table.name: table for table in tables})


def test_arrays_that_make_no_sense_are_refused():
    for graph, more, message in (
        ({"edge_index": [[0], [900_000_000]]}, {}, "1 edges among 900000001 nodes"),
        ("e.csv", {"labels": [0, 1]}, "the labels cannot be a list"),
    ):
        with pytest.raises(HubbubError, match=message):
            gcn.train(graph, "run", **more)


def test_missing_and_lookalike_labels_and_ids(caplog):
    values = ["#N/A", "NULL", "<NA>", "Spam", "spam", "1", "1.0", "a b", "a\xa0b", "None"]
    labels = saved("labels", labelled(lambda n: values[n % 10]))
    graph = read_graph(saved("e.csv", RING + "07,NA\n"), Columns(), None, labels)
    assert sorted(graph.labels.classes) == sorted(values[3:])
    for told in ("'Spam' and 'spam'", "'1' and '1.0'", "'a b' and", "'None' is", "'07'", "'NA' is"):
        assert told in caplog.text


def test_a_long_edge_list_is_read_alike_with_and_without_its_shortcut():
    ends = np.random.default_rng(0).integers(5000, size=(30_000, 2)).tolist()
    rows = [f"{n % 7},{b},{a}" for n, (a, b) in enumerate(ends)]
    plain = read_graph(saved("e.csv", "\n".join(["weight,to,from", *rows])), Columns())
    for at in (8492, 8493, 20_000):
        rows[at] = '{},"{}", {}\n'.format(*rows[at].split(","))
    assert not (
        read_graph(saved("e.csv", "\n".join(["weight,to,from", *rows])), Columns()).edges
        != plain.edges
    ).nnz
    assert (
        plain.edges[plain.nodes.index(str(ends[-1][0])), plain.nodes.index(str(ends[-1][1]))] == 4
    )
    rows[25_000:25_002] = "1,2", "1,2,3,4"
    with pytest.raises(HubbubError, match=r"e\.csv:25005: this row has 2 of"):
        read_graph(saved("e.csv", "\n".join(["weight,to,from", *rows])), Columns())
