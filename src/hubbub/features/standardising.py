"""The global transform of a table of features, in NERV's, Kaldi's or our own file."""

from pathlib import Path
from typing import Any

import numpy as np

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, stamp, write_bytes
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.features.statistics import statistics_of
from hubbub.features.transform import InputTransform
from hubbub.formats.kaldi.nnet import input_components, nnet_bytes
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.table import Tables
from hubbub.formats.nerv import nerv_bytes
from hubbub.formats.store import save_arrays
from hubbub.runtime.local import usable_cores

_FORMATS = {".nerv": "nerv", ".safetensors": "safetensors"}
_FORMATS |= dict.fromkeys((".nnet", ".feature_transform"), "nnet")
_FORMATS |= dict.fromkeys((".stats", ".cmvn", ".mat", ".ark"), "statistics")
_MOST_SPLICE = 100


@guarded()
def global_transform(
    table: Tables,
    out: StrPath,
    *,
    splice: int = 0,
    by_coefficient: bool = False,
    decimals: int | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Write what gives a table's frames mean 0 and variance 1, and return a summary.

    ``table`` is a Kaldi table or an HTK script file. Each frame is first joined with ``splice``
    on either side, oldest first, or ``by_coefficient``. The extension of ``out`` chooses the
    format. ``decimals`` rounds a NERV file, as NERV does to 8.
    """
    out = Path(out)
    name = out.name.lower()
    text = name.endswith(".txt")
    kind = _FORMATS.get(Path("_" + name.removesuffix(".txt")).suffix, "statistics" if text else "")
    if not kind or (text and kind not in ("nnet", "statistics")):
        raise HubbubError(f"{out} has no known extension: use {', '.join(_FORMATS)} or .txt")
    if not 0 <= splice <= _MOST_SPLICE:
        raise HubbubError(f"--splice {splice}: give 0 to {_MOST_SPLICE} frames on either side")
    if kind != "nerv" and (by_coefficient or decimals is not None):
        raise HubbubError("--by-coefficient and --decimals are for NERV: name a .nerv file")
    found = statistics_of(table, splice, workers or usable_cores())
    if not (moments := found.moments):
        raise HubbubError(f"{table} has no frames: check the path")
    if constant := int((moments.variance < 1e-12).sum()):
        log.warning("%d of the %d columns never change", constant, len(moments.mean))
    transform = InputTransform.standardising(np.arange(-splice, splice + 1), moments, None)
    if kind == "safetensors":
        arrays = {"offsets": transform.offsets, "shift": transform.shift, "scale": transform.scale}
        arrays |= {"mean": moments.mean, "variance": moments.variance}
        save_arrays(out, arrays, stamp("hubbub-transform", 1) | {"frames": moments.count})
    elif kind == "nerv":
        write_bytes(out, _for_nerv(transform, by_coefficient, decimals))
    elif kind == "nnet":
        components = input_components(transform.offsets, transform.shift, transform.scale)
        write_bytes(out, nnet_bytes(components, binary=not text))
    else:
        write_bytes(out, bytes(Sink(not text).header().reals(moments.kaldi_statistics()).data))
    return {"utterances": found.utterances, "frames": moments.count, "width": len(moments.mean)}


def _for_nerv(transform: InputTransform, by_coefficient: bool, decimals: int | None) -> bytes:
    vectors = {"bias0": transform.shift, "window0": transform.scale}
    if by_coefficient:
        vectors = {n: v.reshape(len(transform.offsets), -1).T.ravel() for n, v in vectors.items()}
    return nerv_bytes(vectors, decimals)
