"""A lexicon's words as transcripts write them: with punctuation inside, or as clitics."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import product

from hubbub.base.words import is_tag, words_of
from hubbub.formats.lexicon import Lexicon

_AROUND = re.compile(r"(\W*)(.*?)(\W*)", re.S)
_MOST_MARKS, _LONGEST = 3, 100


def unsplittable(entries: Collection[str]) -> Iterator[str]:
    """The entries that normalising would spoil. Parting at a hyphen into others is no harm."""
    doubtful = [entry for entry in entries if not (entry.isalnum() or is_tag(entry))]
    known = {entry.lower() for entry in entries} if doubtful else set()
    for entry in doubtful:
        parts, plain = words_of(entry), words_of(re.sub(r"[-.]", " ", entry))
        marks = set(entry.lower()).difference("".join(parts), "-.\u2019\u02bc")
        if parts and " " not in entry and (marks or (plain[1:] and not known.issuperset(plain))):
            yield entry


def spellings(token: str) -> list[str]:
    """The token, and what is left of it without more and more of the punctuation around it."""
    if token.isalnum() or len(token) > _LONGEST:
        return [token]
    before, _, after = map(len, _AROUND.fullmatch(token).groups())  # type: ignore[union-attr]
    cuts = product(range(min(before, _MOST_MARKS) + 1), range(min(after, _MOST_MARKS) + 1))
    return [token[a : len(token) - b] for a, b in sorted(cuts, key=sum)]


def with_clitics(lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
    """The lexicon, with such words as l'eau, where it has both sides of the apostrophe."""

    def said(word: str) -> dict[tuple[str, ...], float]:
        if word in lexicon:
            return lexicon[word]
        cuts = [at + side for at, letter in enumerate(word) if letter == "'" for side in (1, 0)]
        for at in (at for at in cuts[: 2 * _MOST_MARKS] if at and word[:at] in lexicon):
            if rest := said(word[at:]):
                pairs = product(lexicon[word[:at]].items(), rest.items())
                return {a + b: p * q for (a, p), (b, q) in pairs}
        return {}

    lacking = sorted({word for word in words if "'" in word and len(word) <= _LONGEST})
    return lexicon | {word: own for word in lacking if word not in lexicon and (own := said(word))}
