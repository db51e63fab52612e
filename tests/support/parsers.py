"""Each hand-written parser as a function of bytes, with valid inputs to start from."""

import gzip
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from hubbub.asr.sequence.criterion import checked
from hubbub.formats.htk import HtkEntry, read_htk
from hubbub.formats.kaldi import nnet, script, transitions
from hubbub.formats.kaldi.kinds import READERS, WRITERS
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream
from hubbub.formats.kaldi.table import read_archive
from hubbub.formats.kaldi.values import Posterior
from hubbub.formats.nerv import nerv_bytes, parse_nerv
from hubbub.formats.rttm import read_rttm, read_uem
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.topology import THREE_STATE
from hubbub.hmm.tree import Tree
from hubbub.search.lattice import ordered, state_times
from support.brute_force import random_lattice
from support.htk import htk_bytes

_PHONES = PhoneSet(("SIL", "A"))
MODEL = HmmSystem.of(_PHONES, THREE_STATE, Tree.monophone(_PHONES, THREE_STATE)).transitions


def random_value(kind, rng):
    if kind == "alignment":
        return rng.integers(-(2**31), 2**31, rng.integers(9)).astype("i4")
    if kind == "posterior":
        offsets = np.cumsum([0, *rng.integers(3, size=rng.integers(6))])
        return Posterior(
            offsets, rng.integers(99, size=offsets[-1]), rng.normal(size=offsets[-1]).astype("f4")
        )
    if kind.endswith("lattice"):
        return ordered(random_lattice(rng, 8))
    shape = rng.integers(1, (90, 6))[: 1 if kind == "vector" else 2]
    return (rng.normal(size=shape) * 10.0 ** rng.integers(-5, 6)).astype("f4")


def random_nnet(rng):
    def floats(*shape):
        return rng.normal(size=shape).astype("f4")

    part = nnet.Component
    return [
        *nnet.input_components(np.array([-2, 0, 1], "i4"), floats(6), floats(6)),
        part("Copy", 6, 5, (np.array([6, 1, 1, 3, 2], "i4"),)),
        part("AffineTransform", 5, 4, (floats(4, 5), floats(4)), {"<LearnRateCoef>": 0.5}),
        part("ParametricRelu", 4, 4, (floats(4), floats(4))),
        part("Dropout", 4, 4, (), {"<DropoutRate>": 0.25}),
        part("Tanh", 4, 4),
        part("LinearTransform", 4, 3, (floats(3, 4),)),
        part("Sigmoid", 3, 3),
        part("Softmax", 3, 3),
    ]


def _stream(data):
    """Half of all inputs are read as from a plain file, whose size is known."""
    stream = Stream.opening(io.BufferedReader(io.BytesIO(data)), "input")
    stream.size = len(data) if len(data) % 2 and data[:2] != b"\x1f\x8b" else None
    return stream


def _archive(kind, data):
    return list(read_archive(_stream(data), READERS[kind]))


def _lattices(data):
    """As far as the kernels, which must never be given what they cannot take."""
    for _, lattice in _archive("lattice", data):
        checked(lattice, np.ones(max(state_times(ordered(lattice))[-1], 0), "i4"), MODEL)


def _object(read, data):
    (stream := _stream(data)).detect_binary()
    return read(stream)


def _transitions(data):
    model = _object(transitions.transition_model_from, data)
    return model.pdf, model.phone, model.pdfs


def _htk(data):
    return [read_htk(io.BytesIO(data), "input", *part) for part in ((), ((1, 3), 2))]


def _script_line(data):
    locator = script.Locator(None)
    if line := data.decode(errors="ignore").strip():
        HtkEntry.of("input", line, locator)
        script.entry_of("input", line, locator)


def _references(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data), file.flush()
        (read_rttm if len(data) % 2 else read_uem)(Path(file.name))


def _archives(*kinds):
    rng, seeds = np.random.default_rng(0), []
    for kind in kinds:
        for binary in (True, False):
            sink = Sink(binary)
            for key in "ab":
                WRITERS[kind](sink.put(key), random_value(kind, rng))
            seeds.append(bytes(sink.data))
    return [*seeds, gzip.compress(seeds[0], mtime=0)]


def _model(binary):
    transitions.write_transition_model(sink := Sink(binary), MODEL)
    return bytes(sink.data)


_RNG, _BOTH = np.random.default_rng(0), (True, False)
PARSERS = {
    "matrix": (partial(_archive, "matrix"), _archives("matrix", "cm", "cm2", "cm3")),
    **{k: (partial(_archive, k), _archives(k)) for k in ("vector", "alignment", "posterior")},
    "lattice": (_lattices, _archives("lattice", "plain-lattice")),
    "transitions": (_transitions, [_model(binary) for binary in _BOTH]),
    "nnet": (
        partial(_object, nnet.nnet_from),
        [nnet.nnet_bytes(random_nnet(_RNG), b) for b in _BOTH],
    ),
    "nerv": (partial(parse_nerv, origin="input"), [nerv_bytes({"a": np.ones(3), "b": np.ones(1)})]),
    "htk": (_htk, [htk_bytes(_RNG.normal(size=(5, 3)), o, c, c) for o in "<>" for c in _BOTH]),
    "script": (_script_line, [b"key a.ark:12[0:9,1:2]", b"name=a b.fea[3,4]{1}"]),
    "rttm": (_references, [b"SPEAKER a 1 0.5 1 <NA> <NA> x <NA> <NA>", b"a 1 0 2.5\n"]),
}
