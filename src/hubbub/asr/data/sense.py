"""Whether what was read as transcripts is words at all."""

import re
from collections.abc import Collection
from pathlib import Path

from hubbub.asr.lang.g2p import G2p
from hubbub.base.problems import complain, remark
from hubbub.base.text import some
from hubbub.formats.corpora.hints import transcript_cure
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.delimited import is_number
from hubbub.hmm.graphemes import MARKUP

_FILE = re.compile(r"\S+\.(txt|lab|wav|flac|mp3|textgrid|eaf)", re.I)
_TAG = re.compile(r"<[^<>\s]+>")
_NEARLY_ALL, _FEWEST = 0.9, 5


def check_transcripts(
    corpus: Path, utterances: list[Utterance], lexicon: Collection[str], g2p: G2p
) -> None:
    """Single digits are words. So are numbers, if something pronounces them."""
    texts = [(u, u.words) for u in utterances if u.words]
    words = [word for _, own in texts for word in own]
    numbers = [word for word in words if is_number(word) and word not in lexicon]
    rows = [list(map(float, own)) for _, own in texts if own[1:] and all(map(_is_plain, own))]
    rising = len(rows) > _NEARLY_ALL * len(texts) and all(row == sorted(row) for row in rows)
    long = 4 * sum(len(number) > 1 for number in numbers) > len(numbers)
    if len(numbers) > _NEARLY_ALL * len(words) and long and (rising or not g2p.language):
        kind = "numbers"
    elif sum(bool(_FILE.fullmatch(word)) for word in words) > _NEARLY_ALL * len(words):
        kind = "names of files"
    elif len(texts) >= _FEWEST and all(own == (u.key,) for u, own in texts[:99]):
        remark(f"each transcript of {corpus} is its own id: check that those are the words")
        return
    else:
        _remark_on_markup(texts, lexicon, MARKUP.difference(*dict(g2p.rules)))
        return
    cure = transcript_cure(corpus) if corpus.is_dir() else "put the words in the column 'text'"
    complain(
        f"the transcripts are {kind}, and no words ({texts[0][0].where} has "
        f"'{' '.join(texts[0][1])[:40]}'): {cure}"
    )


def _is_plain(word: str) -> bool:
    return word.replace(".", "", 1).isdecimal()


def _remark_on_markup(
    texts: list[tuple[Utterance, tuple[str, ...]]], lexicon: Collection[str], marks: frozenset[str]
) -> None:
    first: dict[str, str] = {}
    for utterance, words in texts:
        for word in (word for word in words if not word.isalpha() and word not in lexicon):
            for mark in sorted(marks.intersection(_TAG.sub("", word))):
                first.setdefault(mark, utterance.where)
    if first:
        told = some([f"'{mark}' ({where})" for mark, where in first.items()], 10)
        remark(f"the transcripts have markup, which is no sound: {told}: remove it, or see --rules")
