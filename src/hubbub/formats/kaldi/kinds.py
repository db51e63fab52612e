"""Kaldi's tables by the name of their kind, for users."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.formats.kaldi import compression, values
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.lattice_writing import write_lattice
from hubbub.formats.kaldi.table import Tables, read_table, table_writer

READERS: dict[str, Callable[..., Any]] = {
    "matrix": values.read_matrix,
    "vector": values.read_vector,
    "alignment": values.read_alignment,
    "posterior": values.read_posterior,
    "lattice": read_lattice,
}
WRITERS: dict[str, Callable[..., None]] = {
    "matrix": values.write_matrix,
    "vector": values.write_vector,
    "alignment": values.write_alignment,
    "posterior": values.write_posterior,
    "lattice": write_lattice,
    "plain-lattice": partial(write_lattice, compact=False),
}
WRITERS |= {
    kind.lower(): partial(values.write_matrix, compressed=kind) for kind in compression.KINDS
}


def read_kaldi(table: Tables, kind: str = "matrix") -> Iterator[tuple[str, Any]]:
    """Stream the keys and values of a specifier, a path or a pattern, or of a list of them.

    ``kind`` is ``matrix``, ``vector``, ``alignment``, ``posterior`` or ``lattice``. A pipe in a
    string is run; a ``Path`` is only ever a file.
    """
    return read_table(table, _chosen(READERS, kind))


@guarded()
def write_kaldi(
    table: StrPath, entries: Mapping[str, Any] | Iterable[tuple[str, Any]], kind: str = "matrix"
) -> None:
    """Write a table. ``kind`` is as for reading, ``plain-lattice``, ``cm``, ``cm2`` or ``cm3``."""
    with table_writer(table, _chosen(WRITERS, kind)) as add:
        for key, value in entries.items() if isinstance(entries, Mapping) else entries:
            add(key, value)


def _chosen(functions: dict[str, Callable[..., Any]], kind: str) -> Callable[..., Any]:
    if kind not in functions:
        raise HubbubError(f"there is no kind of table '{kind}': use one of {', '.join(functions)}")
    return functions[kind]
