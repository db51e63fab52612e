"""Back-off n-gram models in the ARPA format."""

import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.files import atomic_file
from hubbub.base.text import lines, tokens

BEGIN, END = "<s>", "</s>"
IMPOSSIBLE = -99.0

Ngram = tuple[str, ...]

_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams:")


@dataclass(frozen=True)
class NgramModel:
    orders: list[dict[Ngram, tuple[float, float]]]
    """For unigrams, bigrams and so on: log10 probability and log10 back-off weight."""

    @property
    def words(self) -> list[str]:
        return [word for (word,) in self.orders[0] if word not in (BEGIN, END)]

    def log10_probability(self, history: Ngram, word: str) -> float:
        history = history[max(0, len(history) - len(self.orders) + 1) :]
        if entry := self.orders[len(history)].get((*history, word)):
            return entry[0]
        if not history:
            return IMPOSSIBLE
        _, backoff = self.orders[len(history) - 1].get(history, (0.0, 0.0))
        return backoff + self.log10_probability(history[1:], word)


def read_arpa(path: Path) -> NgramModel:
    """Read a model, plain or gzipped. Any text may come before the line ``\\data\\``."""
    rows = lines(path)
    if not any(line == "\\data\\" for _, line in rows):
        raise HubbubError(f"{path} has no line '\\data\\': give a language model in ARPA format")
    declared: dict[int, int] = {}
    orders: list[dict[Ngram, tuple[float, float]]] = []
    for number, line in rows:
        if line == "\\end\\":
            break
        if section := _SECTION.fullmatch(line):
            if int(section[1]) != len(orders) + 1:
                raise HubbubError(
                    f"{path}:{number}: found '{line}' where the {len(orders) + 1}-grams should "
                    "start: write the model again"
                )
            orders.append({})
        elif not orders and (count := _COUNT.fullmatch(line)):
            declared[int(count[1])] = int(count[2])
        else:
            ngram, scores = _entry(line, len(orders), f"{path}:{number}")
            if orders[-1].setdefault(ngram, scores) is not scores:
                raise HubbubError(f"{path}:{number}: '{' '.join(ngram)}' is repeated: keep one")
    else:
        raise HubbubError(f"{path} stops before the line '\\end\\': it was cut, so copy it again")

    for order in sorted({*declared, *range(1, len(orders) + 1)}):
        found = len(orders[order - 1]) if 0 < order <= len(orders) else 0
        if found != declared.get(order, 0):
            raise HubbubError(
                f"{path}: the header promises {declared.get(order, 0)} {order}-grams and there "
                f"are {found}: copy the model again, or correct its 'ngram {order}=' line"
            )
    if not orders or (END,) not in orders[0]:
        raise HubbubError(f"{path} has no unigram '{END}', so no sentence could end: add it")
    return NgramModel(orders)


def _entry(line: str, order: int, where: str) -> tuple[Ngram, tuple[float, float]]:
    fields = tokens(line)
    try:
        if not order or len(fields) - order not in (1, 2):
            raise ValueError
        probability = float(fields[0])
        backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
        if not (probability <= 1e-3 and backoff < math.inf):
            raise ValueError
    except ValueError:
        wanted = f"a log probability, {order} word(s) and maybe a back-off weight"
        raise HubbubError(
            f"{where}: found '{line[:60]}': write {wanted if order else 'ngram N=COUNT'}"
        ) from None
    ngram = tuple(map(sys.intern, fields[1 : order + 1]))
    return ngram, (max(probability, IMPOSSIBLE), max(backoff, IMPOSSIBLE))


def write_arpa(path: Path, model: NgramModel) -> None:
    with atomic_file(path) as file:
        file.write(b"\\data\\\n")
        for order, entries in enumerate(model.orders, 1):
            file.write(f"ngram {order}={len(entries)}\n".encode())
        for order, entries in enumerate(model.orders, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            for ngram, (probability, backoff) in entries.items():
                tail = f"\t{backoff:.7g}" if backoff else ""
                file.write(f"{probability:.7g}\t{' '.join(ngram)}{tail}\n".encode())
        file.write(b"\n\\end\\\n")
