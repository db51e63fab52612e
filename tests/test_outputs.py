"""No output replaces an input, a damaged model is noticed, and a lost one is made again."""

import contextlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from hubbub import HubbubError, asr, features, gcn, lm
from hubbub.base.files import atomic_folder
from hubbub.formats import read_kaldi, write_kaldi
from hubbub.formats.store import load_arrays, save_arrays
from hubbub.formats.textgrid import read_textgrid, textgrid_text
from hubbub.report import write_report
from support.commands import hubbub

QUICK = {"overrides": "training.epochs=2", "workers": 1, "device": "cpu"}
TABLES = {"features": "nodes.csv", "labels": "labels.csv"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A recognizer's ``run`` and its ``corpus``, and a graph's tables."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).parent / "stored/asr-1.tar.xz") as archive:
        archive.extractall(filter="data")
    Path("c").mkdir()
    audio = Path("corpus/f2/f2-00.ogg")
    for name in "ab":
        shutil.copy(audio, f"c/{name}.ogg")
        shutil.copy(audio.with_suffix(".txt"), f"c/{name}.txt")
    Path("c/b.TextGrid").write_text(textgrid_text({"mine": [(0, 1, "kept")]}, 1))
    nodes, values = range(40), np.random.default_rng(0).standard_normal((40, 32)).round(2)
    Path("edges.csv").write_text("".join(f"{n},{(n + 2) % 40}\n" for n in nodes))
    Path("labels.csv").write_text("".join(f"{n},{'xy'[n % 2]}\n" for n in nodes))
    np.savetxt("nodes.csv", np.c_[nodes, values], "%g", ",")


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def transcripts():
    return asr.transcribe("run", "c", workers=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: asr.write(transcripts(), "c/a.txt"),
        lambda: asr.write(list(transcripts()), "c/../c/b.txt", "json"),
        lambda: asr.write(transcripts(), "link.txt"),
        lambda: asr.write(transcripts(), "hard.txt"),
        lambda: asr.write(transcripts(), "c", "textgrid"),
        lambda: asr.write(transcripts(), "run/model/model.json"),
        lambda: asr.write(asr.transcribe("run", "c", lm="text", workers=1), "text"),
        lambda: asr.write_alignments(asr.align("run", "c", workers=1), "c"),
        lambda: features.extract("c", "c/a.txt"),
        lambda: features.global_transform("f.txt", "f.txt"),
        lambda: write_kaldi("f.txt", read_kaldi("f.txt")),
        lambda: lm.build("text", "./text"),
        lambda: write_report("run", "run/unknown_words.txt"),
    ],
)
def test_no_output_replaces_an_input(call):
    Path("link.txt").symlink_to("c/a.txt")
    Path("hard.txt").hardlink_to("c/a.txt")
    shutil.copy("c/a.txt", "text")
    write_kaldi("f.txt", {"a": np.eye(3)})
    before = contents()
    with pytest.raises(HubbubError, match=r"is an input.*name another output"):
        call()
    assert contents() == before


def test_commands_refuse_too():
    Path("c/reference.rttm").write_text("SPEAKER a 1 0 1 <NA> <NA> me <NA> <NA>\n")
    before = contents()
    for command in (
        "asr transcribe run c --format textgrid --out c",
        "diar run c --out c/reference.rttm",
    ):
        assert "is an input" in hubbub(*command.split(), fails=True).stderr
    assert contents() == before


def test_results_can_be_written_again_among_their_inputs():
    for _ in range(2):
        asr.write(transcripts(), "c/heard.txt")
        asr.write(transcripts(), "c", "srt")
        lm.build("c/a.txt", "c/a.arpa")
    assert Path("c/heard.txt").read_text().startswith("a ") and Path("c/b.srt").exists()


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: lm.build("c/a.txt", "x.eaf"), "an ELAN file"),
        (lambda: asr.write([], "x.docx", "text"), "a word processor's"),
        (lambda: asr.export("run", "onnx", "x.tflite"), "another runtime's"),
        (lambda: features.extract("c", "x.npy"), "a NumPy file"),
        (lambda: gcn.write_predictions("g", "edges.csv", "x.xlsx"), "a workbook"),
        (lambda: lm.build("c/a.txt", "x.binary"), "KenLM's"),
        (lambda: write_report("run", "x.pdf"), "PDF"),
    ],
)
def test_an_ending_of_another_format_is_refused(call, kind):
    with pytest.raises(HubbubError, match=f"would pass for {kind}"):
        call()
    assert not list(Path().glob("x.*"))


def test_a_graph_model_guards_its_tables_and_is_made_again():
    options = QUICK | {"config": {"scaling": "none"}} | TABLES
    gcn.train("edges.csv", "g", **options)
    model, whole = Path("g/model.safetensors"), Path("g/model.safetensors").read_bytes()
    with pytest.raises(HubbubError, match=r"nodes\.csv is an input"):
        gcn.write_predictions("g", "edges.csv", "nodes.csv", features="nodes.csv")
    model.write_bytes(whole[:-600] + bytes(300) + whole[-300:])
    with pytest.raises(HubbubError, match="checksum is wrong"):
        gcn.predict("g", "edges.csv", features="nodes.csv")
    for _ in ("damaged", "missing"):
        gcn.train("edges.csv", "g", **options)
        assert model.read_bytes() == whole
        model.unlink()


def test_a_run_keeps_an_input_that_lies_in_its_stages():
    gcn.train("edges.csv", "g", **QUICK, **TABLES)
    edges = shutil.copy("edges.csv", "g/stages/training")
    with pytest.raises(HubbubError, match="holds the input"):
        gcn.train(edges, "g", seed=1, redo=True, **QUICK, **TABLES)
    assert Path(edges).exists() and gcn.predict("g", edges, features="nodes.csv").nodes


def test_a_recognizers_lost_folders_are_made_again_and_the_old_outlasts_a_failure(
    monkeypatch, caplog
):
    def train(*changes, **more):
        options = {"config": "run/config.yaml", "workers": 1, "device": "cpu"}
        return asr.train("corpus", "unfinished", overrides=changes, **options, **more)

    summary, heard = train(), [each.text for each in asr.transcribe("unfinished", "c", workers=1)]
    shutil.rmtree("unfinished/model")
    assert train()["wer"] == summary["wer"]
    graph = Path("unfinished/model/graph.safetensors")
    graph.write_bytes(graph.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(HubbubError, match=r"graph\.safetensors .*checksum is wrong"):
        asr.Recognizer("unfinished")
    train()
    shutil.rmtree("unfinished/ce")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("hubbub.asr.recipe.RecipeSequenceTrainer", None)
        train("sequence.passes=1", redo=True)
    assert [each.text for each in asr.transcribe("unfinished", "c", workers=1)] == heard
    assert "earlier training" in caplog.text
    assert len(train("sequence.passes=1")["sequence"]["passes"]) == 1


def test_a_run_may_lie_within_its_corpus():
    run, options = shutil.move("unfinished", "corpus"), {"workers": 1, "device": "cpu"}
    assert asr.train("corpus", run, config="run/config.yaml", **options)["sequence"]["passes"]


def test_a_folder_stays_until_its_replacement_is_whole():
    before = contents()
    with pytest.raises(KeyError), atomic_folder(Path("c")) as partial:
        (partial / "half").touch()
        raise KeyError
    assert contents() == before


def test_any_changed_byte_of_a_model_is_noticed_or_harmless():
    arrays = {"a": np.arange(5.0), "b": np.ones(3, bool), "c": np.array(7)}
    save_arrays(path := Path("m"), arrays, {"format": "k", "version": 1, "rate": 8000})
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            found, header = load_arrays(path, "k", 1, mapped=at % 2)
        except HubbubError:
            refused += 1
        else:
            assert header["rate"] == 8000
            np.testing.assert_equal(found, arrays)
    assert refused > 0.9 * len(whole)


def test_transcripts_go_to_a_notebooks_output():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        asr.write([asr.Transcript("u", "é", 1.0)], format="json")
    assert json.loads(output.getvalue())[0]["text"] == "é"


def test_each_speaker_is_aligned_on_tiers_of_their_own():
    text, seconds = Path("c/a.txt").read_text().strip(), next(transcripts()).seconds
    written = f"{text.title()}!"
    said = {name: [(0, seconds - 0.01, written)] for name in ("Ann", "Bo")}
    Path("c/a.TextGrid").write_text(textgrid_text(said, seconds))
    asr.write_alignments(asr.align("run", "c/a.TextGrid", tier="*", workers=1), "out")
    tiers = {
        tier.name.removeprefix("a-"): " ".join(own[2] for own in tier.intervals).split()
        for tier in read_textgrid(Path("out/a.TextGrid"))
    }
    assert list(tiers) == [
        f"{n}{end}" for n in ("Ann", "Bo") for end in ("", " - words", " - phones")
    ]
    assert tiers["Bo"] == written.split() and tiers["Bo - words"] == text.lower().strip(".").split()
