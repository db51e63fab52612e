"""The manual's commands. Training gets settings that make it tiny."""

import lzma
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from hubbub.cli.main import app
from hubbub.formats.arpa import write_arpa
from hubbub.formats.corpus import read_corpus
from hubbub.formats.rttm import Turn, rttm_text
from hubbub.formats.textgrid import textgrid_text
from hubbub.lm.estimation import unigram
from support.annotations import by_pympi, eaf
from support.encoders import save_ctc_model
from support.graphs import planted, write
from support.interface import commands
from support.sond import TINY

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "README.md"] + [
    ROOT / f"docs/{name}.md"
    for name in (
        "corpora",
        "fieldwork",
        "recognition",
        "encoders",
        "language-models",
        "transcribing",
        "streaming",
        "export",
        "kaldi",
        "diarization",
        "graphs",
    )
]
NEED_A_KALDI_SYSTEM = ["lattice", "posteriors"], ["asr", "sequence-train"]
"""These are only parsed here. Their own tests run them on Kaldi's files."""
QUICK = {
    "asr": "network.width=32 ce.epochs=2 ce.realignments=0 sequence.passes=0 decoding.beam=6 "
    "decoding.max_active=200 encoder.copies=1",
    "gcn": "training.epochs=2",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def command_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    rows = (shlex.split(line.removeprefix("exec "), comments=True) for line in lines)
    return [row[1:] for row in rows if row[:1] == ["hubbub"]]


def write_talk(path, parts):
    """Two voices in turn, with their RTTM. Returns each utterance's span and words."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sounds = [soundfile.read(part.audio)[0] for part in parts]
    soundfile.write(path, np.concatenate(sounds), 8000)
    ends = np.cumsum([0, *map(len, sounds)]) / 8000
    turns = [Turn(ends[n], ends[n + 1], part.speaker) for n, part in enumerate(parts)]
    path.with_suffix(".rttm").write_text(rttm_text({path.stem: turns}))
    return [(ends[n], ends[n + 1], " ".join(part.words)) for n, part in enumerate(parts)]


def write_fieldwork(folder, parts):
    (folder / "archive").mkdir()
    for part in parts[::4]:
        name = folder / "archive" / part.key.replace("-", "_")
        shutil.copy(part.audio, f"{name}.wav")
        name.with_suffix(".words").write_text(" ".join(part.words))
    (folder / "letter_to_sound.txt").write_text("# English\nck k\nee i\nx k s\n")
    spans = write_talk(folder / "new/story.wav", parts[1:12:4])
    for place, keep in (("new", 1), ("corrected", 3)):
        texts = [(a, b, text * (n < keep)) for n, (a, b, text) in enumerate(spans)]
        by_pympi(folder / place / "story.eaf", {"Ann": texts}, folder / "new/story.wav")
    words = [(a, b, text.split()[0]) for a, b, text in spans]
    (folder / "checked").mkdir()
    (folder / "checked/story.TextGrid").write_text(textgrid_text({"words": words}, spans[-1][1]))


@pytest.fixture(scope="module")
def desk(corpus, tmp_path_factory):
    """The files that the guides name."""
    folder, parts = tmp_path_factory.mktemp("desk"), read_corpus(corpus / "train")
    for part in parts[::6]:
        (home := folder / "recordings" / part.speaker).mkdir(parents=True, exist_ok=True)
        shutil.copy(part.audio, home)
        (home / f"{part.key}.txt").write_text(" ".join(part.words).capitalize() + ".")
    for name in ("speakers", "data/train"):
        shutil.copytree(folder / "recordings", folder / name)
    shutil.copytree(corpus / "dev", folder / "data/dev")
    shutil.copy(corpus / "lexicon.txt", folder)
    write_arpa(folder / "lm.arpa", unigram(part.words for part in parts))
    (folder / "sentences.txt").write_text("\n".join(" ".join(part.words) for part in parts))
    (folder / "books.txt.xz").write_bytes(lzma.compress(b"Send two boxes. Bring a red zebra!"))
    (folder / "names.txt").write_text("zebra :4")
    (folder / "commands.txt").write_text("send two boxes\nstop")
    (folder / "commands.jsgf").write_text(*blocks(ROOT / "docs/streaming.md", "jsgf"))
    for number, name in enumerate(
        ["meeting.mp3", "talk.wav", *(f"meetings/{n}/{n}.wav" for n in ("train", "dev", "test"))]
    ):
        write_talk(folder / name, [parts[number + at] for at in (0, 1, 64, 65)])
    (folder / "fieldwork/talk.eaf").parent.mkdir()
    (folder / "fieldwork/talk.eaf").write_text(
        eaf(write_talk(folder / "fieldwork/talk.wav", parts[:3]))
    )
    write_fieldwork(folder, parts)
    turns = [Turn(4.0 * n, 4.0 * n + 4.8, "ab"[n % 2]) for n in range(20)]  # a fifth is overlap
    (folder / "real.rttm").write_text(rttm_text({"real": turns}))
    (folder / "all.uem").write_text("test 1 0 2\n")
    noise = 0.1 * np.random.default_rng(0).standard_normal(8000)
    for name, sound in (("rirs", noise * np.exp(-np.arange(8000) / 200)), ("noises", noise)):
        (folder / name).mkdir()
        soundfile.write(folder / name / "one.wav", sound, 8000)
    (folder / "calls").mkdir()
    talk = soundfile.read(folder / "talk.wav")[0]
    soundfile.write(folder / "calls/call.wav", np.stack([talk, talk[::-1]], 1), 8000)
    np.savez(folder / "graph.npz", **(graph := planted()))
    write(folder / "edges.csv", [("source", "target"), *graph["edge_index"].T])
    write(
        folder / "nodes.csv",
        [("node", *"abcdef"), *([n, *row] for n, row in enumerate(graph["features"]))],
    )
    write(folder / "labels.csv", [("node", "label"), *enumerate(graph["labels"])])
    (folder / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    return folder


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guides_commands_run(page, desk, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    if "--encoder" in page.read_text():  # folders of these names stand in for the hub's models
        for name in ("openai/whisper-base", "facebook/wav2vec2-base-960h"):
            save_ctc_model(Path(name), "wav2vec2")
    if page.stem in ("transcribing", "streaming", "export"):
        shutil.copytree(trained / "model", "run")
    if page.stem == "diarization":  # adapting needs someone who speaks for longer
        write_talk(Path("recordings/long.wav"), read_corpus(Path("speakers/m1")) * 3)
    rows = [row for row in command_lines(page) if row[:2] not in NEED_A_KALDI_SYSTEM]
    assert rows
    for row in rows:
        out = Path(row[row.index("--out") + 1]) if "--out" in row else Path()
        if row[1:2] == ["train"]:
            shutil.rmtree(out, ignore_errors=True)
            quick = [f"--set={each}" for each in QUICK.get(row[0], "").split()]
            row += ["--workers=1", "--device=cpu", *(quick or ["--config=tiny.yaml"])]
        elif row[1:2] == ["simulate"]:
            row += ["--count=2"]
        assert not app(row, standalone_mode=False), row
        assert out.exists(), row
    for program in blocks(page, "python") if page.stem in ("transcribing", "streaming") else ():
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    known = dict(commands())
    for row in command_lines(page):
        size = 1 if f"hubbub {row[0]}" in known else 2
        command = known[" ".join(["hubbub", *row[:size]])]
        command.make_context("hubbub", row[size:])
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        titles = re.findall(r"^#+ (.*)", text, re.M)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
        ]
