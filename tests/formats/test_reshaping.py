"""A valid file that is damaged or reshaped gives the same data or a message, and never other data.

Only the structure is damaged. A word more in a transcript would simply be another valid file.
"""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.base.words import words_of
from hubbub.formats.arpa import read_arpa
from hubbub.formats.corpus import read_corpus
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph
from hubbub.formats.lexicon import read_lexicon
from hubbub.formats.rttm import read_rttm, read_uem
from hubbub.formats.textgrid import read_textgrid, textgrid_text
from support.annotations import eaf

ROWS = range(12)
EDGES = "source,target,weight\n" + "".join(f"n{n},n{(n + 1) % 12},0.{n + 1}\n" for n in ROWS)


def rows(pattern, heading=None, mark=None):
    text = "".join(f"{line}\n" for line in [heading, *map(pattern.format, ROWS)] if line)
    return text.replace(",", mark) if mark else text


def corpus(path):
    found = read_corpus(path)
    if not all(u.words and u.audio and u.audio.exists() for u in found):
        raise HubbubError("training names such utterances as unusable")
    return [(u.key, u.audio, u.speaker, words_of(" ".join(u.words)), u.start, u.end) for u in found]


def graph(edges=Path("edges"), **tables):
    found = read_graph(edges, Columns(), **tables)
    parts = [found.edges.toarray(), found.split, found.features and found.features.values]
    parts += [found.labels.classes, found.labels.values] if found.labels else []
    return found.nodes, [np.asarray(part).tolist() for part in parts]


def arpa(path):
    model = read_arpa(path)
    return model.words, model.probs.tolist(), model.backoffs.tolist()


ARPA = "\\data\\\nngram 1=3\nngram 2=1\n\\1-grams:\n-1\t</s>\n-2\tb\n-2\ta\n"
ARPA += "\\2-grams:\n-1\tb a\n\\end\\\n"
MANIFEST = "path,text,speaker,start,end"
JSON = "".join(json.dumps({"path": f"{n}.wav", "text": "a b", "end": 2}) + "\n" for n in ROWS)
LEXICON = "".join(f"{a}{b},{a} {b}\n" for a in "pts" for b in "aiou")
GRID = textgrid_text({"t": [(n, n + 1, f"w{n}") for n in ROWS]}, 12)

# A file's name, its text, what parts its cells, and its reader.
FORMATS = [
    ("m.csv", rows("{0}.wav,a b,s{0},0.5,{0}1", MANIFEST), ",", corpus),
    ("m.tsv", rows("{0}.wav,a b,s{0},0.5,{0}1", MANIFEST, "\t"), "\t", corpus),
    ("bare.csv", rows("{0}.wav,a b"), ",", corpus),
    ("m.jsonl", JSON, ", ", corpus),
    ("e.csv", EDGES, ",", graph),
    ("e.txt", rows("{0} 1{0}"), " ", graph),
    ("x.csv", rows("n{0},{0}.5,-{0}", "node,a,b"), ",", lambda path: graph(features=path)),
    ("y.csv", rows("n{0},c", "node,label"), ",", lambda path: graph(labels=path)),
    ("s.csv", rows("n{0},train", "node,split"), ",", lambda path: graph(split=path)),
    ("lexicon.csv", "word,phones\n" + LEXICON, ",", read_lexicon),
    ("segments", rows("u{0} r 0.5 1{0}.5"), " ", lambda _: corpus(Path())),
    ("r.rttm", rows("SPEAKER r 1 {0}.5 2.5 <NA> <NA> s{0} <NA> <NA>"), " ", read_rttm),
    ("r.uem", rows("r 1 {0}0.5 {0}1.5"), " ", read_uem),
    ("lm.arpa", ARPA, "\t", arpa),
    (
        "a.TextGrid",
        GRID,
        " = ",
        lambda path: [tier.intervals for tier in read_textgrid(path)],
    ),
    ("a.eaf", eaf([(n, n + 1, "") for n in ROWS], "a.wav").replace("><", ">\n<"), " ", corpus),
]


def damaged(text, mark, rng):
    lines = text.splitlines()
    cells = lines[at := rng.integers(len(lines))].split(mark)
    kind, place = rng.choice(["more", "fewer", "quote", "header"]), rng.integers(len(cells))
    if kind == "header":
        return "\n".join(lines[1:]) if re.match(r"(path|source|node|word)\b|[\\F<]", text) else text
    if kind == "more":
        cells.insert(place + rng.integers(2), "stray")
    elif kind == "fewer" and len(cells) > 1:
        del cells[place]
    else:
        cells[place] = f'"{cells[place]}'
    return "\n".join([*lines[:at], mark.join(cells), *lines[at + 1 :]])


@pytest.mark.parametrize(("name", "text", "mark", "read"), FORMATS, ids=[f[0] for f in FORMATS])
def test_the_same_data_or_a_message(tmp_path, monkeypatch, caplog, name, text, mark, read):
    monkeypatch.chdir(tmp_path)
    others = {"edges": EDGES, "a.wav": ""} | {f"{n}.wav": "" for n in ROWS}
    others |= {"wav.scp": "r a.wav", "text": rows("u{0} a")} if name == "segments" else {}
    for other, content in (others | {name: text}).items():
        Path(other).write_text(content)
    caplog.set_level(logging.WARNING, "hubbub")
    expected, rng, silent, messages = read(Path(name)), np.random.default_rng(0), set(), 0
    assert not caplog.text
    for _ in range(150):
        caplog.clear()
        Path(name).write_text(changed := damaged(text, mark, rng))
        try:
            found = read(Path(name))
        except HubbubError:
            messages += 1
            continue
        if found != expected and not caplog.text:
            silent |= set(changed.splitlines()) - set(text.splitlines()) or {"no header"}
    assert not silent and messages > 10
