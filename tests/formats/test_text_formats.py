import pytest

from hubbub import HubbubError
from hubbub.formats.arpa import read_arpa, write_arpa
from hubbub.formats.corpus import read_corpus, read_inputs
from hubbub.formats.lexicon import read_lexicon, write_lexicon
from hubbub.lm.estimation import kneser_ney


def corpus(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder


def test_audio_is_found_beside_the_corpus_or_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = corpus(tmp_path / "c", wav_scp="b there.wav\na my take.wav\n", text="a x\nb y z\n")
    (folder / "my take.wav").touch()
    (tmp_path / "there.wav").touch()
    first, second = read_corpus(folder)
    assert first.audio.samefile(folder / "my take.wav")
    assert second.audio.samefile(tmp_path / "there.wav")
    assert (first.words, second.words) == (("x",), ("y", "z"))


def test_segments_cut_a_recording(tmp_path):
    corpus(tmp_path, wav_scp="r r.wav\n", segments="a r 0 1.5\nb r 2 -1\n", text="a x\nb y\n")
    assert [(u.start, u.end) for u in read_corpus(tmp_path)] == [(0, 1.5), (2, None)]


def test_a_command_in_wav_scp_is_refused_and_never_run(tmp_path):
    corpus(tmp_path, wav_scp=f"a touch {tmp_path}/ran |\n", text="a x\n")
    with pytest.raises(HubbubError, match=r"wav\.scp:1"):
        read_corpus(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_repeated_id_is_refused_with_both_lines(tmp_path):
    corpus(tmp_path, wav_scp="a a.wav\n", text="a x\na y\n")
    with pytest.raises(HubbubError, match="text:2: the id 'a' is on line 1 too"):
        read_corpus(tmp_path)


def test_files_of_one_name_keep_distinct_ids(tmp_path):
    for name in "ab":
        corpus(tmp_path / name, x_WAV="")
    assert [u.key for u in read_inputs([tmp_path])] == ["a/x", "b/x"]


def test_lexicons_with_variants_and_probabilities(tmp_path):
    (path := tmp_path / "lexicon").write_text(";;; remark\nA\tAH\nA(2)  EY\nBE B IY\n")
    assert read_lexicon(path) == {"A": {("AH",): 1, ("EY",): 1}, "BE": {("B", "IY"): 1}}
    weighted = {"A": {("AH",): 0.25, ("EY",): 1.0}, "MA": {("m", "a", "3"): 1.0}}
    write_lexicon(path, weighted)
    assert read_lexicon(path) == weighted
    path.write_text("A AH\nB\n")
    with pytest.raises(HubbubError, match="lexicon:2: 'B' has no phones"):
        read_lexicon(path)


def test_an_arpa_file_reads_back_and_a_cut_one_is_refused(tmp_path):
    model = kneser_ney([("a", "b"), ("b", "b", "c")], 3)
    write_arpa(path := tmp_path / "lm", model)
    assert read_arpa(path).size == model.size
    path.write_text(path.read_text()[:-40])
    with pytest.raises(HubbubError, match="lm"):
        read_arpa(path)
