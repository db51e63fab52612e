"""Spelling, and pronunciations without a lexicon."""

import unicodedata

import numpy as np
import pytest

from hubbub import HubbubError
from hubbub.asr.data.corpus import read_sources
from hubbub.asr.lang.g2p import G2p
from hubbub.base.words import Normaliser, words_of
from hubbub.formats.lexicon import read_lexicon
from hubbub.hmm.graphemes import letters_of, naming_phones, with_letter_names
from hubbub.lm.estimation import unigram
from hubbub.lm.mixing import respelt
from hubbub.scoring import word_errors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "\u201cDon\u2019t,\u201d she said\u2014'well-known' dogs'!",
            "don't she said well known dogs'",
        ),
        ("¿Ọ̀RỌ̀? ma3, ma² tʰa", "ọ̀rọ̀ ma3 ma² tʰa"),
        ("हिंदी। \uff21\uff22。\ufb01n İz", "हिंदी ab fin iz"),
        ("[Noise], <UNK>. 3.5% ... - '", "[noise] <unk> 3.5%"),
    ],
)
def test_words_are_alike_in_any_case_punctuation_and_form(text, words):
    expected = tuple(unicodedata.normalize("NFC", words).split())
    assert words_of(text) == words_of(unicodedata.normalize("NFD", text)) == expected
    assert words_of(" ".join(expected)) == expected


def test_scoring_minds_apostrophes_and_tones_only():
    assert word_errors({"a": "Straße, it\u2019s má."}, {"a": "STRASSE it's ma\u0301"}).errors == 0
    assert word_errors({"a": "it's má"}, {"a": "its mà"}).errors == 2
    found = word_errors({"a": "你好。ab c"}, {"a": "你 号 abc"}, characters=True)
    assert (found.wer, str(found)[:3]) == (20, "CER")


def test_letters_in_any_alphabet():
    assert letters_of("Ng'ọ̀-shá", ["sh", "ng", "ng'"]) == ("ng'", "ọ̀", "sh", "á")
    assert (len(letters_of("한")), len(letters_of("कि")), letters_of("йод")[0]) == (3, 2, "й")


def test_a_language_models_spellings_of_a_word_are_joined():
    given = unigram([["The", "the", "the"], ["the", "cat."], ["cat."], []])
    given.probs[2:] = np.log10([0.4, 0.1, 0.3, 0.2])
    model = respelt(given, G2p(upper=True).headword)
    found = dict(zip(model.vocabulary[1:], 10 ** model.probs[2:], strict=True))
    assert found == pytest.approx({"THE": 0.4, "CAT": 0.2, "</s>": 0.4})


def test_espeak_pronounces_words_in_a_lexicons_own_phones(data):
    whole = read_lexicon(data / "data/librispeech_mini/lexicon.txt")
    known, held = ({word: whole[word] for word in sorted(whole)[at::40]} for at in (0, 20))
    guessed = G2p(True, False, "en-us", own_phones=True).completed(known, held)
    said, heard = ({word: next(iter(own[word])) for word in held} for own in (whole, guessed))
    assert word_errors(said, heard).wer < 12


def test_a_language_is_named_by_its_code():
    assert G2p(language="fr-FR").completed({}, ["eau", "<unk>"]) == {"eau": {("o",): 1}}
    for wrong in ("xx", "../../x"):
        with pytest.raises(HubbubError, match="has no language"):
            G2p(language=wrong).completed({}, ["a"])


def test_plain_english_keeps_its_r(corpus):
    lexicons = [
        read_sources(corpus / "dev", language=name).lexicon for name in ("EN", "en-us", "en-gb")
    ]
    assert lexicons[0] == lexicons[1] != lexicons[2]


def test_a_letter_that_is_often_a_word_gets_phones_of_its_own():
    lexicon = {word: {tuple(word): 1.0} for word in ("b", "q", "be")}
    found = with_letter_names(lexicon, {"b": 50, "q": 2, "be": 50, "unknown": 50})
    assert found == lexicon | {"b": {("b.1", "b.2"): 1.0}}
    assert naming_phones(p for own in found.values() for sounds in own for p in sounds) == 2


def test_the_symbols_of_graphs_are_no_words_of_a_transcript():
    assert Normaliser().words(["<s>", "a", "#0", "<EPS>", "#1", "</s>"]) == ("a", "#1")
