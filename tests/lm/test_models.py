"""Array models against the textbook's dictionaries, brute force and KenLM."""

import gzip
import itertools
import json
import lzma
import math
import os
import shlex
import textwrap
import threading
from importlib import import_module

import numpy as np
import pytest

from hubbub import HubbubError, lm
from hubbub.base.words import Normaliser
from hubbub.formats.arpa import read_arpa, write_arpa
from hubbub.formats.ngrams import BEGIN, END
from hubbub.lm import sources
from hubbub.lm.estimation import kneser_ney
from hubbub.lm.mixing import best_weights, mixed, respelt, word_probs
from hubbub.lm.pruning import pruned
from hubbub.lm.text import sentences_in
from support import plain_ngrams
from support.commands import hubbub
from support.plain_ngrams import entries_of, log10_probability, sentence_log10


def text(seed, sentences=300, words="abcdefghijklmnop", grammar=None):
    """Sentences of a random Markov chain."""
    moves = np.random.default_rng(grammar or 0).dirichlet([0.2] * len(words), len(words))
    rng, found = np.random.default_rng(seed), []
    for _ in range(sentences):
        at = rng.integers(3)
        found.append(
            [words[at := rng.choice(len(words), p=moves[at])] for _ in range(rng.integers(1, 9))]
        )
    return found


def written(path, sentences):
    path.write_text("".join(" ".join(words) + "\n" for words in sentences))
    return path


def assert_normalised(model):
    entries = entries_of(model)
    histories = [(), *(ngram for ngram in entries if ngram[-1] != END)]
    for history in histories[:: len(histories) // 150 + 1]:
        total = sum(10 ** log10_probability(entries, history, word) for word in (*model.words, END))
        assert total == pytest.approx(1, abs=1e-4), history


def perplexity(model, sentences):
    return 10 ** -np.nanmean(word_probs(model, sentences))


@pytest.mark.parametrize("order", range(1, 7))
@pytest.mark.parametrize("sentences", [1, 300])
def test_kneser_ney_is_the_textbooks(order, sentences):
    given = text(0, sentences)
    ours, truth = kneser_ney(given, order, ["new"]), plain_ngrams.kneser_ney(given, order, ["new"])
    found = entries_of(ours)
    assert found.keys() == truth.keys()
    np.testing.assert_allclose([found[key] for key in truth], list(truth.values()), atol=1e-5)
    assert_normalised(ours)
    dev = [words for words in text(1, 50) if set(words) <= set(ours.words)] + [["new"]]
    assert word_probs(ours, dev).sum() == pytest.approx(sum(sentence_log10(truth, s) for s in dev))


def test_a_mixture_has_the_mean_of_each_listed_probability_and_adds_up():
    parts = (
        kneser_ney(text(0), 3),
        kneser_ney(text(1, 40, "xyzabc", 1), 2),
        kneser_ney(text(2, 9), 4),
    )
    model, own = mixed(parts, weights := [0.5, 0.3, 0.2]), list(map(entries_of, parts))
    assert entries_of(model).keys() == set().union(*own)
    for (*history, word), (found, _) in entries_of(model).items():
        each = [10 ** log10_probability(entries, tuple(history), word) for entries in own]
        assert 10**found == pytest.approx(np.dot(each, weights), rel=1e-4, abs=1e-30)
    assert_normalised(model)


def test_the_weights_are_those_that_made_dev():
    parts = [kneser_ney(text(0, 2000, grammar=grammar), 2) for grammar in (1, 2)]
    first, _ = best_weights(parts, text(5, 300, grammar=1) + text(6, 100, grammar=2))
    assert 0.65 < first < 0.85


def test_pruning_meets_its_size_adds_up_and_keeps_what_matters():
    model, dev = kneser_ney(text(0, 3000), 4), text(1, 500)
    smaller = {size: pruned(model, size) for size in (18, 60, 200, 1000)}
    for size, each in smaller.items():
        assert 0.9 * size <= each.size <= size
        assert_normalised(each)
    found = [perplexity(each, dev) for each in smaller.values()]
    assert found[0] > found[1] > found[2] > found[3] and found[3] < 1.05 * perplexity(model, dev)
    assert model.size > 3000 and pruned(model, model.size) is model


def test_the_spellings_of_a_word_add_up():
    model = kneser_ney(text(0, words="abcdAB"), 2)
    before, after = entries_of(model), entries_of(respelt(model, str.lower))
    assert 10 ** after["a",][0] == pytest.approx(10 ** before["a",][0] + 10 ** before["A",][0])
    for history in ("c",), (BEGIN,):
        listed = [10 ** before[key][0] for word in "bB" if (key := (*history, word)) in before]
        assert 10 ** after[*history, "b"][0] == pytest.approx(sum(listed), rel=1e-5)


@pytest.mark.parametrize("name", ["lm.arpa", "lm.gz", "lm.arpa.xz"])
def test_a_written_model_reads_back(tmp_path, name):
    write_arpa(tmp_path / name, model := kneser_ney(text(0, words=["é", "ñu", "字", "b"]), 4))
    ours, found = entries_of(model), entries_of(read_arpa(tmp_path / name))
    assert ours.keys() == found.keys()
    np.testing.assert_allclose([found[key] for key in ours], list(ours.values()), atol=2e-6)


def test_a_model_without_some_parents_and_suffixes_scores_as_its_entries_say(tmp_path):
    entries = entries_of(kneser_ney(text(0, words="abcd"), 4))
    entries = {k: v for n, (k, v) in enumerate(entries.items()) if len(k) in (1, 4) or n % 3}
    levels = [{k: v for k, v in entries.items() if len(k) == n} for n in range(1, 5)]
    rows = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        rows += [
            f"\\{n}-grams:",
            *(f"{p} {' '.join(k)} {b}" for k, (p, b) in reversed(level.items())),
        ]
    (tmp_path / "lm").write_text("\n".join([*rows, "\\end\\"]))
    model = read_arpa(tmp_path / "lm")
    for words in itertools.product("abcd", repeat=4):
        assert word_probs(model, [words]).sum() == pytest.approx(
            sentence_log10(entries, words), abs=1e-4
        )


@pytest.mark.parametrize("size", [None, 300])
def test_kenlm_reads_what_is_built_and_finds_the_same_perplexity(tmp_path, size):
    needed = os.environ.get("HUBBUB_NEED_ALL")
    kenlm = import_module("kenlm") if needed else pytest.importorskip("kenlm")
    files = [written(tmp_path / f"{n}.txt", text(n, grammar=n)) for n in (1, 2)]
    dev = written(tmp_path / "dev", [*text(3, 60, grammar=1), ["a", "zebra", "b"]])
    (packed := tmp_path / "2.xz").write_bytes(lzma.compress(files[1].read_bytes()))
    more = ["--size", size] if size else []
    out = tmp_path / "lm.arpa"
    done = hubbub(
        "lm", "build", files[0], packed, "--out", out, "--order", 4, "--dev", dev, "--json", *more
    )
    summary = json.loads(done.stdout)
    scores = json.loads(hubbub("lm", "score", out, dev, "--json").stdout)
    assert summary["weights"][str(files[0])] > 0.9 and sum(summary["ngrams"]) <= (size or math.inf)
    reader = kenlm.Model(str(out))
    theirs = [each for line in dev.read_text().splitlines() for each in reader.full_scores(line)]
    known = [log10 for log10, _, unknown in theirs if not unknown]
    for ours in (summary["dev"], scores):
        assert ours["perplexity"] == pytest.approx(10 ** -np.mean(known), rel=1e-4)
        assert ours["unknown"] * ours["words"] == pytest.approx(len(theirs) - len(known)) == 1


PROSE = """Dr. Watson came in. "Who's there?" he asked, and
nobody (not even Mrs. J. Hudson) said
a word.  It was 3.5 miles, i.e. far! So he
sat down and
waited

A heading

The end."""


@pytest.mark.parametrize("wrapped", [True, False])
def test_running_prose_gives_the_model_of_its_sentences(tmp_path, wrapped):
    plain = [
        "dr watson came in", "who's there he asked and nobody not even mrs j hudson said a word",
        "it was 3.5 miles i e far", "so he sat down and waited", "a heading", "the end",
    ]  # fmt: skip
    paragraphs = [" ".join(paragraph.split()) for paragraph in PROSE.split("\n\n")]
    prose = (
        "\n\n".join(textwrap.fill(p, 36) for p in paragraphs) if wrapped else "\n".join(paragraphs)
    )
    (tmp_path / "prose").write_bytes(gzip.compress(prose.replace("\n", "\r\n").encode("utf-16")))
    for given in ("prose", written(tmp_path / "plain", map(str.split, plain)).name):
        lm.build(tmp_path / given, tmp_path / f"{given}.arpa")
    assert (tmp_path / "prose.arpa").read_text() == (tmp_path / "plain.arpa").read_text()


def test_lines_without_stops_stay_sentences(tmp_path):
    (tmp_path / "text").write_text("turn on the light\ncall Dr. No\nstop\nOK. Go on\n")
    assert len(list(sentences_in(tmp_path / "text"))) == 5


def test_a_text_or_a_model_may_come_through_a_pipe(tmp_path):
    def piped(path):
        os.mkfifo(pipe := tmp_path / f"{path.stem}-pipe")
        threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
        return pipe

    given, out = written(tmp_path / "text", text(0, 3000)), tmp_path / "lm.arpa"
    assert lm.build(piped(given), out)["ngrams"] == lm.build(given, out)["ngrams"]
    assert lm.score(piped(out), given) == lm.score(out, given)


def test_bad_requests_are_named_and_nothing_is_lost(tmp_path):
    given, out = written(tmp_path / "text", text(0)), tmp_path / "out"
    (tmp_path / "empty").write_text("...\n")
    (tmp_path / "cut.xz").write_bytes(lzma.compress(given.read_bytes())[:-40])
    for arguments, options, message in (
        ((given, given), {}, "is an input"),
        ((given, out), {"order": 7}, "give 1 to 6"),
        ((given, out), {"size": 3}, "no room for the 18 unigrams"),
        ((tmp_path / "empty", out), {}, "empty has no words"),
        ((tmp_path / "cut.xz", out), {}, "the xz data is damaged"),
    ):
        with pytest.raises(HubbubError, match=message):
            lm.build(*arguments, **options)
    with pytest.raises(HubbubError, match="not an ARPA model"):
        lm.score(given, given)
    assert not out.exists() and len(given.read_text().splitlines()) == 300


def test_too_large_a_model_is_refused_by_its_header_with_a_command_that_works(
    tmp_path, monkeypatch
):
    lm.build(written(tmp_path / "a text", text(0)), tmp_path / "big.arpa")
    monkeypatch.setattr(sources, "MOST_NGRAMS", 200)
    monkeypatch.setattr(sources, "MOST_WORDS", 500)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "header.arpa").write_text("\\data\\\nngram 1=900000000000\n\\1-grams:\nrubbish")
    with pytest.raises(HubbubError, match="on a machine with more memory"):
        sources.LmSources.read([tmp_path / "header.arpa"], Normaliser(), 3)
    for name in ("big.arpa", "a text"):
        with pytest.raises(HubbubError, match="that there is room for") as refusal:
            sources.LmSources.read([tmp_path / name], Normaliser(), 3)
        hubbub(*shlex.split(str(refusal.value).partition("with: ")[2])[1:])
        assert sources.LmSources.read([tmp_path / "smaller.arpa"], Normaliser(), 3).words
