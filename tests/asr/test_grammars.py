"""Grammars: what they allow, what they reject, and how their faults are named."""

import itertools
import json
import math
import re

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError, asr
from hubbub.asr.lang.sentences import read_sentences
from hubbub.base.words import Normaliser
from hubbub.formats.corpus import read_corpus
from support.commands import hubbub
from support.real_vosk import vosk_words

HEAD = "#JSGF V1.0 UTF-8 en;\ngrammar my.own;\n"


@pytest.fixture
def read(tmp_path):
    def sentences(text, name="g.jsgf", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_sentences(tmp_path / name, Normaliser().words)

    return sentences


def probability(sentences, words):
    state, total, arcs = 0, 0.0, {(a, word): (b, cost) for a, b, word, cost in sentences.arcs}
    assert len(arcs) == len(sentences.arcs)
    for word in words:
        state, cost = arcs.get((state, word), (None, math.inf))
        total += cost
    return math.exp(-total - sentences.finals.get(state, math.inf))


def random_rule(rng, depth, rules):
    """The same language as JSGF and as a regular expression."""
    if not depth or rng.random() < 0.15:
        return [("a", "a"), ("b", "b"), ('"a b"', "ab"), ("<NULL>", ""), ("<VOID>", "x")][
            rng.choice(5, p=[0.35, 0.35, 0.1, 0.1, 0.1])
        ]
    (one, first), (other, second) = (random_rule(rng, depth - 1, rules) for _ in range(2))
    rules.append(f"<r{len(rules)}> = {one} | ({other}) <r{len(rules)}>;")
    return [
        (f"{one} {other}", first + second),
        (f"({one} | {other})", f"(?:{first}|{second})"),
        (f"(/3/ {one} | /1/ {other})", f"(?:{first}|{second})"),
        (f"[{one}] {other}", f"(?:{first})?{second}"),
        (f"({one})+ ({other})*", f"(?:{first})+(?:{second})*"),
        (f"<own.r{len(rules) - 1}> {{tag}}", f"(?:{second})*{first}"),
    ][rng.integers(6)]


@pytest.mark.parametrize("seed", range(40))
def test_a_grammar_allows_what_its_regular_expression_does(read, seed):
    rule, pattern = random_rule(np.random.default_rng(seed), 3, rules := [])
    sentences = read(
        HEAD + "\n".join([f"public <s> = {rule}; /* or */ public <t> = c; // c", *rules])
    )
    for words in (own for n in range(6) for own in itertools.product("ab", repeat=n)):
        assert bool(probability(sentences, words)) == bool(re.fullmatch(pattern, "".join(words)))


def test_weights_hold_through_a_shared_beginning(read):
    sentences = read(HEAD + "public <s> = /9/ call Bob | /1.0f/ call Ann | /0/ call Eve;")
    found = [probability(sentences, ["call", name]) for name in ("bob", "ann", "eve")]
    np.testing.assert_allclose(found, [0.9, 0.1, 0], atol=0.01)


def test_a_list_is_the_same_in_python_and_however_it_is_saved(read):
    listed = read_sentences(["Turn on!", "stop", "[unk]", "turn off"], Normaliser().words)
    assert listed == read("\ufeffturn  on\r\n\r\nSTOP \r\nturn off", "g.txt", "utf-16-le")
    assert listed == read(HEAD + "public <s> = turn on | stop | turn off;", "g.txt")
    assert sum(
        probability(listed, s.split()) for s in ("turn on", "turn off", "stop")
    ) == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "public <s> = a <t>;", r"g:3: <t> is not defined"),
        (HEAD + "public <s> = a\n<t> = b;", r"g:4: a ';' after the last rule is missing"),
        (HEAD + "public <s> = (a | b;", r"g:3: a '\)' is missing before ';'"),
        (HEAD + "public <s> = a |;", "a word, a <rule> or a bracket is missing"),
        (HEAD + "public <s> = a", "';' is missing before the end of the file"),
        (HEAD + 'public <s> = "a;', "lacks its partner"),
        (HEAD + "<s> = a;", "no public rule"),
        (HEAD + "public <s> = a; <s> = b;", "defined already"),
        (HEAD + "import <other.*>;", "imports are not followed"),
        (HEAD + "public <s> = /2/ a | b;", "only some alternatives"),
        (HEAD + "public <s> = /x/ a;", "/x/ is no weight"),
        (HEAD + "public <s> = <s> a | b;", "within itself before its end"),
        (HEAD + "public <s> = <VOID> a;", "allows no words"),
        (HEAD + "public <s> = " + "(" * 500, "over 100 deep"),
        (
            HEAD
            + "public <0> = <1>;"
            + "".join(f"<{n}> = <{n + 1}> <{n + 1}>;" for n in range(1, 40))
            + "<40> = a;",
            "too large",
        ),
        (HEAD + "public <s> = (a|b)* a" + " (a|b)" * 30 + ";", "too large"),
        ("yes\nturn (on | off)", r"g:2: a list of phrases has words alone"),
        ('["yes", "no"]', "a list of phrases has words alone"),
        ("yes, no, stop", "all its phrases on one line"),
        ('<?xml version="1.0"?>\n<grammar>', "XML"),
        ("\n", "allows no words"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_faulty_grammar_is_named_with_its_line(read, text, message):
    with pytest.raises(HubbubError, match=message):
        read(text, "g")


@pytest.fixture(params=["trained", "tdnnf"])
def model(request, trained):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def said(corpus):
    """Half of dev's sentences are the commands."""
    return {u.key: (" ".join(u.words), n % 2) for n, u in enumerate(read_corpus(corpus / "dev"))}


def test_commands_are_heard_and_other_speech_and_noise_are_rejected(model, corpus, said, tmp_path):
    commands, found = [text for text, wanted in said.values() if wanted], {}
    for rejection in (0, None, 0.99):
        heard = list(
            asr.transcribe(model, corpus / "dev", grammar=commands, rejection=rejection, nbest=3)
        )
        assert all(text in ["", *commands] for each in heard for text, _ in each.nbest)
        assert all(each.text == " ".join(word.text for word in each.words) for each in heard)
        hits = sum(each.text == said[each.id][0] for each in heard)
        found[rejection] = hits, sum(bool(each.text) for each in heard) - hits
    assert (
        found[0] == (10, 10) and found[None][0] >= 9 and found[None][1] <= 2 and found[0.99][0] < 5
    )
    recognizer, rng = asr.Recognizer(model, grammar=commands), np.random.default_rng(0)
    for noise in (
        np.zeros(8000),
        np.zeros(10),
        rng.normal(0, 0.003, 30000),
        rng.normal(0, 0.2, 30000),
    ):
        assert recognizer.transcribe(noise, 8000) == ""


def test_a_command_within_other_speech_is_rejected(model, corpus, said):
    first, second = read_corpus(corpus / "dev")[1:3]
    recognizer = asr.Recognizer(model, grammar=[said[first.key][0]])
    sounds = [soundfile.read(u.audio)[0] for u in (first, second)]
    assert recognizer.transcribe(sounds[0], 8000) == said[first.key][0]
    assert not recognizer.words(np.concatenate(sounds), 8000)


def test_vosk_obeys_the_grammar(model, corpus, said, tmp_path):
    commands = [text for text, wanted in said.values() if wanted]
    (tmp_path / "g.gram").write_text(f"{HEAD}public <s> = {' | '.join(commands)};")
    hubbub(
        "asr",
        "export",
        model,
        "--to=vosk",
        "--grammar",
        tmp_path / "g.gram",
        "--out",
        tmp_path / "m",
    )
    heard = vosk_words(tmp_path / "m", corpus / "dev")
    texts = {
        key: " ".join(w["word"] for w in words if w["word"] != "[unk]")
        for key, words in heard.items()
    }
    assert set(texts.values()) <= {"", *commands}
    assert sum(texts[key] == text * wanted for key, (text, wanted) in said.items()) >= 17


def test_the_command_takes_a_grammar_and_refuses_what_does_not_go_with_it(
    trained, corpus, said, tmp_path
):
    (tmp_path / "g").write_text((wanted := next(iter(said.values()))[0]) + "\n")
    audio = read_corpus(corpus / "dev")[0].audio
    done = hubbub("asr", "transcribe", trained, audio, "--grammar", tmp_path / "g", "--format=json")
    assert json.loads(done.stdout)[0]["text"] == wanted
    for options, message in (
        ({"grammar": ["send"], "hotwords": ["red"]}, "leave out --lm and --hotwords"),
        ({"rejection": 0.5}, "add --grammar"),
        ({"grammar": ["send"], "rejection": 2}, "give 0 to 1"),
        ({"grammar": []}, "allows no words"),
        ({"grammar": ["send 55"]}, "55 cannot be pronounced"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.Recognizer(trained, **options)
