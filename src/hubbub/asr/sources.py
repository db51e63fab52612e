"""The files that a user gives to training."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from hubbub.asr.examples import under
from hubbub.asr.language import spelling_lexicon, unknown_words
from hubbub.base.errors import HubbubError
from hubbub.base.files import Place
from hubbub.base.progress import log
from hubbub.formats.arpa import NgramModel, read_arpa
from hubbub.formats.corpus import Utterance, read_corpus
from hubbub.formats.lexicon import Lexicon, read_lexicon


@dataclass(frozen=True)
class Sources:
    """The user's files, all read and checked before any work begins."""

    train: list[Utterance]
    dev: list[Utterance]
    lexicon: Lexicon
    lm: NgramModel | None
    unknown: dict[str, int]


def read_sources(
    corpus: Place, dev: Place | None, lexicon: Place | None, lm: Place | None
) -> Sources:
    train = under("train", read_corpus(Path(corpus)))
    held = [] if dev is None else under("dev", read_corpus(Path(dev)))
    model = None if lm is None else read_arpa(Path(lm))
    if lexicon is None:
        log.warning("there is no --lexicon, so each word's letters serve as its phones")
        spoken = [word for utterance in train + held for word in utterance.words or ()]
        words = spelling_lexicon([*spoken, *(model.words if model else ())])
    else:
        words = read_lexicon(Path(lexicon))
    unknown = unknown_words((u.words or () for u in train), words, lexicon)
    if model and not any(word in words for word in model.words if word[0] != "<"):
        raise HubbubError(
            f"no word of {lm} is in {lexicon}: use a model of this language, in the same case"
        )
    return Sources(train, held, words, model, dict(unknown.most_common()))


def digest(value: object) -> str:
    """By which a later command notices a change."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
