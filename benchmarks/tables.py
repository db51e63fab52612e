"""How the time to read an edge table or a manifest grows with its rows. pandas is the yardstick."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import parser, report

from hubbub.formats.corpus import read_corpus
from hubbub.formats.graphs.columns import Columns
from hubbub.formats.graphs.reading import read_graph

EDGES_A_NODE, TRIES = 10, 3


def cpu_seconds(read: Callable[[], object]) -> float:
    times = []
    for _ in range(TRIES):
        started = time.process_time()
        read()
        times.append(time.process_time() - started)
    return min(times)


def edges(folder: Path, rows: int, prefix: str) -> Path:
    ends = np.random.default_rng(0).integers(rows // EDGES_A_NODE, size=(rows, 2)).tolist()
    path = folder / "edges.csv"
    path.write_text("source,target\n" + "".join(f"{prefix}{a},{prefix}{b}\n" for a, b in ends))
    return path


def manifest(folder: Path, rows: int) -> Path:
    (folder / "a.wav").touch()
    lines = (f"u{n},a.wav,word {n} of some text,s{n % 99},{n},{n + 1}\n" for n in range(rows))
    (path := folder / "m.csv").write_text("id,path,text,speaker,start,end\n" + "".join(lines))
    return path


def main() -> None:
    options, seconds = parser(__doc__).parse_args(), dict[str, dict[int, float]]()
    with tempfile.TemporaryDirectory() as name:
        for kind, prefix in (("numbered_edges", ""), ("named_edges", "user")):
            for rows in (100_000, 1_000_000):
                read = partial(read_graph, path := edges(Path(name), rows, prefix), Columns())
                seconds.setdefault(kind, {})[rows] = cpu_seconds(read)
        peer = cpu_seconds(lambda: pd.factorize(pd.read_csv(path).to_numpy().ravel()))
        for rows in (10_000, 100_000):
            read = partial(read_corpus, manifest(Path(name), rows))
            seconds.setdefault("manifest", {})[rows] = cpu_seconds(read)
    ratios = {
        f"{kind}_tenfold": max(own.values()) / min(own.values()) for kind, own in seconds.items()
    }
    ratios["named_edges_vs_pandas"] = peer / max(seconds["named_edges"].values())
    report(ratios, {"cpu_seconds": seconds, "pandas_cpu_seconds": peer}, options.json)


if __name__ == "__main__":
    main()
