"""``hubbub lm build`` and ``hubbub lm score``."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths, rereadable
from hubbub.base.foreign import check_ending
from hubbub.base.guard import check_output, guarded, protect
from hubbub.base.words import Normaliser
from hubbub.formats.arpa import arpa_entries, is_arpa, write_arpa
from hubbub.formats.ngrams import NgramModel
from hubbub.lm.mixing import word_probs
from hubbub.lm.pruning import pruned
from hubbub.lm.sources import LmSources, Sentences
from hubbub.lm.text import sentences_in

_MOST_ORDER, _SAMPLED = 6, 2000


@guarded()
def build(
    texts: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    order: int = 3,
    dev: StrPath | None = None,
    size: int | None = None,
) -> dict[str, Any]:
    """Write a modified Kneser-Ney model as ARPA, and return a summary.

    ``texts`` may be compressed, and may include ARPA models. They are mixed with the weights that
    best predict the text ``dev``, or else equally. The result is pruned to ``size`` n-grams.
    """
    files, out = list(map(rereadable, paths(texts))), Path(out)
    if not 1 <= order <= _MOST_ORDER:
        raise HubbubError(f"--order cannot be {order}: give 1 to {_MOST_ORDER}")
    if not files:
        raise HubbubError("there is no text: name at least one file")
    check_ending(out, (".arpa", ".gz", ".xz"))
    protect(*files, *paths(dev or ()))
    check_output(out)
    normaliser = _normaliser(files[0])
    held_out = _sentences(Path(dev), normaliser) if dev else []
    model, weights = LmSources.read(files, normaliser, order, limited=False).model(order, held_out)
    if size is not None:
        if size < len(model.vocabulary):
            raise HubbubError(
                f"--size {size} has no room for the {len(model.vocabulary)} unigrams: raise it"
            )
        model = pruned(model, size)
    write_arpa(out, model)
    counts = [nodes.stop - nodes.start for nodes in model.levels]
    summary = {"words": len(model.words), "ngrams": counts, "weights": weights}
    return summary | {"dev": _scored(model, held_out) if dev else None}


def score(model: StrPath, text: StrPath) -> dict[str, Any]:
    """An ARPA model's ``perplexity`` on a text, and the share of its words that are ``unknown``.

    The ends of sentences are predicted too. Unknown words are not, and leave no history.
    """
    if not is_arpa(path := rereadable(Path(model))):
        raise HubbubError(f"{path} is not an ARPA model: make one with 'hubbub lm build'")
    sentences = _sentences(Path(text), normaliser := _normaliser(path))
    return _scored(LmSources.read([path], normaliser, 1, limited=False).models[path], sentences)


def _normaliser(path: Path) -> Normaliser:
    """How the start of a text, or of a model, is written."""
    if not is_arpa(path):
        return Normaliser.of(islice(sentences_in(path), _SAMPLED))
    return Normaliser.of(words[-1] for _, words, _, _ in islice(arpa_entries(path), _SAMPLED))


def _sentences(path: Path, normaliser: Normaliser) -> Sentences:
    if not (found := [own for each in sentences_in(path) if (own := normaliser.words([each]))]):
        raise HubbubError(f"{path} has no words: write a sentence on each line")
    return found


def _scored(model: NgramModel, sentences: Sentences) -> dict[str, Any]:
    probs, words = word_probs(model, sentences), sum(map(len, sentences))
    return {
        "perplexity": float(10 ** -np.nanmean(probs)),
        "unknown": int(np.isnan(probs).sum()) / words,
        "words": words,
        "sentences": len(sentences),
    }
