"""Texts and large models, hot words, n-best lists, and words that training never saw."""

import re
import shutil

import numpy as np
import pytest

from hubbub import HubbubError, asr, lm
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.demos import corpus as synthetic
from hubbub.asr.lang import graphs, other_words
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.scoring import word_errors
from support.commands import hubbub

QUICK = ["network.layers=2", "network.width=128", "ce.epochs=8", "ce.minibatch=1024"]
QUICK += ["ce.realignments=1", "sequence.passes=0"]


def write_text(path, count, without=()):
    """Sentences of the corpus's own grammar."""
    rng, words = np.random.default_rng(0), synthetic._WORDS
    choices = {kind: [w for w in own.split() if w not in without] for kind, own in words.items()}
    kinds = (rng.choice(synthetic._SENTENCES).split() for _ in range(count))
    path.write_text("".join(" ".join(rng.choice(choices[k]) for k in own) + "\n" for own in kinds))
    return path


def transcribed(model, corpus, **options):
    return {t.id: t for t in asr.transcribe(model, corpus / "dev", workers=1, **options)}


def errors(corpus, found):
    return word_errors(corpus / "dev", {key: each.text for key, each in found.items()}).errors


def test_a_large_model_on_a_small_graph_decodes_as_its_own_graph_does(
    trained, corpus, tmp_path, monkeypatch
):
    text, said = write_text(tmp_path / "text", 1000), read_transcripts(corpus / "dev/text")
    text.write_text(text.read_text() + 30 * "".join(" ".join(own) + "\n" for own in said.values()))
    whole = transcribed(trained, corpus, lm=text)
    monkeypatch.setattr(graphs, "FIRST_PASS_NGRAMS", 0)
    monkeypatch.setenv("HUBBUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(other_words, "_WORTH_CACHING", 0)
    rescored = transcribed(trained, corpus, lm=text)
    lm.build(text, tmp_path / "unigram.arpa", order=1)
    assert (
        errors(corpus, transcribed(trained, corpus, lm=tmp_path / "unigram.arpa"))
        > errors(corpus, whole) + 5
    )
    same = [key for key in whole if whole[key].text == rescored[key].text]
    assert len(same) >= 0.8 * len(whole) and errors(corpus, rescored) <= errors(corpus, whole) + 3
    pairs = [
        pair for key in same for pair in zip(whole[key].words, rescored[key].words, strict=True)
    ]
    assert np.mean([(a.start, a.end) == (b.start, b.end) for a, b in pairs]) > 0.9
    assert np.median([abs(a.confidence - b.confidence) for a, b in pairs]) < 0.05

    with monkeypatch.context() as patch:  # the graph is cached by the text, and not by its name
        patch.setattr(graphs, "build_decoding_graph", None)
        assert transcribed(trained, corpus, lm=shutil.copy(text, tmp_path / "copy")) == rescored
        text.write_text(text.read_text() + "send two bags\n")
        with pytest.raises(TypeError):
            transcribed(trained, corpus, lm=text)


def test_texts_are_mixed_with_the_transcripts_and_an_export_fits_its_size(
    trained, corpus, tmp_path, monkeypatch, kaldi
):
    monkeypatch.setattr(graphs, "FIRST_PASS_NGRAMS", 200)
    run, texts = shutil.copytree(trained, tmp_path / "run"), [write_text(tmp_path / "near", 3000)]
    (other := tmp_path / "far.txt").write_text("Unsayable zebras. Red bags bring gate!\n" * 50)
    summary = asr.train(
        corpus / "train", run, dev=corpus / "dev", lexicon=corpus / "lexicon.txt",
        lm=[*texts, other], config=corpus / "quick.yaml", overrides=["sequence.passes=1"],
        workers=2, device="cpu", redo=True,
    )  # fmt: skip
    near, far, own = summary["ce"]["lm_weights"].values()
    assert near > own > 0 < far < 0.02 and Decoder.load(run).graph.first_pass
    assert errors(corpus, transcribed(run, corpus)) == summary["dev"]["errors"]
    assert summary["wer"] < 40

    sizes = {}
    for size in (None, 0.3):
        asr.export(run, "kaldi", out := tmp_path / f"kaldi-{size}", size=size)
        sizes[size] = (out / "graph/HCLG.fst").stat().st_size / 1e6
        assert re.search(rb"# of states +\d", kaldi("fstinfo", out / "graph/HCLG.fst"))
    assert 0.2 < sizes[0.3] <= 0.3 < sizes[None]
    with pytest.raises(HubbubError, match="the words alone take"):
        asr.export(run, "vosk", tmp_path / "vosk", size=0.001)
    assert not (tmp_path / "vosk").exists()


@pytest.mark.parametrize("first_pass", [10**6, 100])
def test_hot_words_are_found_though_the_model_lacks_them(
    trained, corpus, tmp_path, monkeypatch, first_pass
):
    monkeypatch.setattr(graphs, "FIRST_PASS_NGRAMS", first_pass)
    monkeypatch.setenv("HUBBUB_CACHE", str(tmp_path / "cache"))
    new = ["boxes", "crates", "plates", "shelf", "truck", "bring", "thirteen"]
    text, said = write_text(tmp_path / "text", 2000, new), read_transcripts(corpus / "dev/text")
    (tmp_path / "hot").write_text("Boxes\ncrates :6\nplates\t5,5\nshelf\ntruck\nbring\nthirteen\n")
    plain, hot = (
        transcribed(trained, corpus, lm=text, hotwords=each) for each in (None, tmp_path / "hot")
    )
    aligned = {each.id: each.words for each in asr.align(trained, corpus / "dev")}
    wanted = [(key, word) for key in said for word in aligned[key] if word.text in new]
    found = [
        any(w.text == word.text and abs(w.start - word.start) < 0.08 for w in hot[key].words)
        for key, word in wanted
    ]
    assert len(found) >= 8 and np.mean(found) >= 0.6
    assert errors(corpus, hot) <= errors(corpus, plain) - 0.5 * len(found)


def test_a_hot_phrase_has_a_time_for_each_word_and_a_boost_can_be_negative(
    trained, corpus, tmp_path
):
    plain = transcribed(trained, corpus)
    key, best = max(plain.items(), key=lambda entry: len(entry[1].words))
    phrase = " ".join(word.text for word in best.words[1:4])
    boosted = transcribed(trained, corpus, hotwords={phrase: 12})[key]
    assert [word.text for word in boosted.words[:4]] == best.text.split()[:4]
    np.testing.assert_allclose(
        [w.start for w in boosted.words[:4]], [w.start for w in best.words[:4]], atol=0.06
    )
    assert (
        best.words[0].text
        not in transcribed(trained, corpus, hotwords={best.words[0].text: -20})[key].text.split()
    )
    for given, message in (
        ([], "0 hot words"),
        (["bay :99"], "a boost within"),
        (["..."], "write up to"),
        (["[x]"], "cannot be pronounced"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.Recognizer(trained, hotwords=given)


def test_an_n_best_list_begins_with_the_transcript_and_holds_fewer_errors(trained, corpus):
    found, said = transcribed(trained, corpus, nbest=5), read_transcripts(corpus / "dev/text")
    oracle = 0
    for key, each in found.items():
        texts, costs = zip(*each.nbest, strict=True)
        assert (texts[0], costs[0]) == (each.text, 0) and list(costs) == sorted(costs)
        assert len(set(texts)) == len(texts) <= 5
        oracle += min(word_errors({key: said[key]}, {key: text}).errors for text in texts)
    assert oracle < 0.85 * errors(corpus, found)  # of only a dozen or so
    lines = hubbub("asr", "transcribe", trained, corpus / "dev", "--nbest", 2).stdout.splitlines()
    assert lines[:2] == [
        f"{(first := next(iter(found.values()))).id}-{n + 1} {first.nbest[n][0]}" for n in (0, 1)
    ]
    done = hubbub(
        "asr", "transcribe", trained, corpus / "dev", "--nbest", 2, "--format", "ctm", fails=True
    )
    assert "write text or JSON" in done.stderr


UNSEEN = "pans", "rails", "track", "fifty"


@pytest.fixture(scope="module")
def without_words(corpus, tmp_path_factory):
    """The corpus without the utterances that have some of dev's words."""
    folder = shutil.copytree(corpus / "train", tmp_path_factory.mktemp("fewer") / "train")
    gone = {
        key for key, words in read_transcripts(folder / "text").items() if set(UNSEEN) & set(words)
    }
    for name in ("text", "wav.scp", "utt2spk"):
        lines = (folder / name).read_text().splitlines(True)
        (folder / name).write_text("".join(line for line in lines if line.split()[0] not in gone))
    return folder


def test_dev_is_scored_without_its_own_words_which_an_open_vocabulary_spells(
    without_words, corpus, tmp_path
):
    options = {"dev": corpus / "dev", "workers": 2, "device": "cpu", "redo": True}
    said = read_transcripts(corpus / "dev/text")
    words = [word for own in said.values() for word in own]
    known = set().union(*read_transcripts(without_words / "text").values())
    closed = asr.train(
        without_words, tmp_path, overrides=[*QUICK, "decoding.vocabulary=closed"], **options
    )
    novelty = asr.check(without_words, dev=corpus / "dev")["dev_novelty"]
    assert novelty == closed["dev_novelty"] and novelty["new_speakers"] == 2
    assert novelty["unseen_words"] == sum(word not in known for word in words) / len(words) > 0.03
    assert set(Decoder.load(tmp_path / "ce").graph.words) == {"<eps>", *known}
    assert set(Decoder.load(tmp_path).graph.words) == {"<eps>", *known, *words}
    assert errors(corpus, transcribed(tmp_path / "ce", corpus)) == closed["dev"]["errors"]

    opened = asr.train(without_words, tmp_path, overrides=QUICK, open_vocabulary=True, **options)
    found = transcribed(tmp_path / "ce", corpus)
    assert opened["ce"]["open_vocabulary"] and errors(corpus, found) == opened["dev"]["errors"]
    spelt = [
        (key, word) for key, each in found.items() for word in each.words if word.text not in known
    ]
    aligned = {each.id: each.words for each in asr.align(tmp_path, corpus / "dev")}
    assert spelt and all(
        re.fullmatch("[a-z]+", word.text) and word.start < word.end for _, word in spelt
    )
    assert any(
        true.text not in known and word.start < (true.start + true.end) / 2 < word.end
        for key, word in spelt
        for true in aligned[key]
    )


def test_a_script_without_spaces_trains_and_is_scored_by_character(corpus, tmp_path):
    """Each letter of the transcripts becomes a Han character, and the spaces go."""

    def han(text):
        return "".join(chr(0x4E00 + ord(letter)) for letter in "".join(text))

    for part in ("train", "dev"):
        texts = read_transcripts(shutil.copytree(corpus / part, tmp_path / part) / "text")
        (tmp_path / part / "text").write_text(
            "".join(f"{k} {han(w)}\u3002\n" for k, w in texts.items())
        )
    summary = asr.train(
        tmp_path / "train",
        tmp_path / "run",
        dev=tmp_path / "dev",
        overrides=[*QUICK, "decoding.order=5"],
        workers=2,
        device="cpu",
    )
    assert summary["dev"]["words"] == sum(len(han(words)) for words in texts.values())
    assert summary["wer"] == summary["dev"]["cer"] < 50
    found = transcribed(tmp_path / "run", tmp_path)
    assert all(
        " " not in each.text and len(each.text) == len(each.words) for each in found.values()
    )
    hypotheses = {key: each.text for key, each in found.items()}
    assert (
        word_errors(tmp_path / "dev", hypotheses, characters=True).errors
        == summary["dev"]["errors"]
    )
