"""The files that ``--lm`` and ``lm build`` take, texts and ARPA models, made into one model."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import rereadable
from hubbub.base.progress import log
from hubbub.base.words import Normaliser
from hubbub.formats.arpa import is_arpa, read_arpa
from hubbub.formats.ngrams import NgramModel, WordIds
from hubbub.lm.estimation import estimate
from hubbub.lm.mixing import best_weights, mixed, respelt
from hubbub.lm.text import sentences_in, tokens_of
from hubbub.runtime.local import usable_bytes

MOST_NGRAMS, MOST_WORDS = 30_000_000, 20_000_000
"""What a recognizer takes in all: n-grams of ARPA models, or words of texts."""

_BYTES_AN_NGRAM, _BYTES_A_WORD_AND_ORDER = 130, 50  # at the peak of mixing and pruning

Sentences = Sequence[Sequence[str]]


@dataclass(frozen=True)
class LmSources:
    ids: WordIds
    """The texts' words."""
    texts: dict[Path, Array]
    models: dict[Path, NgramModel]

    @classmethod
    def read(
        cls, files: Sequence[Path], normaliser: Normaliser, order: int, limited: bool = True
    ) -> Self:
        """Read the files, as far as memory allows and, if ``limited``, a recognizer takes them."""
        found, free = cls(WordIds(), {}, {}), usable_bytes()
        room = free // _BYTES_AN_NGRAM, free // (_BYTES_A_WORD_AND_ORDER * max(order, 2))
        most = (min(room[0], MOST_NGRAMS), min(room[1], MOST_WORDS)) if limited else room
        for path in map(rereadable, dict.fromkeys(files)):
            used = sum(model.size for model in found.models.values()) / most[0]
            used += sum(map(len, found.texts.values())) / most[1]
            arpa = is_arpa(path)
            check = partial(
                _check_size, path, arpa, int((1 - used) * most[not arpa]), room[not arpa], most[0]
            )
            if arpa:
                found.models[path] = respelt(read_arpa(path, check), normaliser.headword)
                continue
            sentences = (normaliser.words([sentence]) for sentence in sentences_in(path))
            found.texts[path] = tokens_of(sentences, found.ids, check)
            if not len(found.texts[path]):
                raise HubbubError(f"{path} has no words: write a sentence on each line")
        return found

    @property
    def words(self) -> list[str]:
        models = (word for model in self.models.values() for word in model.words)
        return list(dict.fromkeys([*list(self.ids)[2:], *models]))

    @property
    def as_given(self) -> bool:
        """Whether the files are all ARPA models, which no other words join."""
        return bool(self.models) and not self.texts

    def model(
        self,
        order: int,
        dev: Sentences = (),
        transcripts: Sentences = (),
        extra_words: Sequence[str] = (),
    ) -> tuple[NgramModel, dict[str, float]]:
        """The mixture that best predicts ``dev``, and the weight of each part.

        ``transcripts`` and ``extra_words`` join it, unless the files are all ARPA models.
        """
        texts, ids = {str(path): tokens for path, tokens in self.texts.items()}, WordIds()
        ids.update(self.ids)
        if transcripts and not self.as_given:
            texts["the transcripts"] = tokens_of(transcripts, ids)
        vocabulary = list(ids | dict.fromkeys(extra_words))
        parts = {name: estimate(tokens, vocabulary, order) for name, tokens in texts.items()}
        parts |= {str(path): model for path, model in self.models.items()}
        weights = best_weights(list(parts.values()), dev)
        named = dict(zip(parts, weights.round(4).tolist(), strict=True))
        if len(parts) > 1:
            log.info("  mixing %s", ", ".join(f"{w:.2f} of {name}" for name, w in named.items()))
        return mixed(list(parts.values()), weights), named


def _check_size(path: Path, arpa: bool, most: int, room: int, fitting: int, size: int) -> None:
    if size <= most:
        return
    command = f"hubbub lm build {shlex.quote(str(path))} --size {fitting} --out smaller.arpa"
    elsewhere = " on a machine with more memory" if size > room else ""
    raise HubbubError(
        f"{path} has more than the {most:,} {'n-grams' if arpa else 'words'} that there is room "
        f"for: prune it{elsewhere} with: {command}"
    )
