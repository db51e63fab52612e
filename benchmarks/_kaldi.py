"""Kaldi's programs, and its nnet1 systems in Hubbub's terms."""

import os
import re
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from hubbub.asr.acoustic import AcousticModel, FrontEnd, Layers
from hubbub.base.arrays import Array
from hubbub.features.transform import InputTransform


def kaldi(*command: object) -> tuple[str, float]:
    """All that the program printed, and its wall time on one core."""
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=alone)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr, time.perf_counter() - started


def logged(pattern: str, output: str) -> float:
    return float(re.findall(pattern, output)[-1])


def _components(path: Path) -> list[tuple[str, list[Array]]]:
    text, _ = kaldi("nnet-copy", "--binary=false", path, "-")
    return [
        (
            kind,
            [
                np.array(values.split(), np.float32)
                for values in re.findall(r"\[(.*?)]", body, re.S)
            ],
        )
        for kind, body in re.findall(r"<(\w+)> \d+ \d+ \n(.*?)<!EndOfComponent>", text, re.S)
    ]


def read_model(nnet: Path, transform: Path, counts: Path) -> AcousticModel:
    """A ReLU network, its splice, shift and scale, and its priors. It has no HMM."""
    affine = [arrays for kind, arrays in _components(nnet) if kind == "AffineTransform"]
    layers = [(weight.reshape(len(bias), -1), bias) for weight, bias in affine]
    (offsets,), (shift,), (scale,) = (arrays for _, arrays in _components(transform))
    seen = np.array(counts.read_text().strip("[] \n").split(), float)
    log_priors = np.log(seen / seen.sum() + 1e-20).astype(np.float32)
    inputs = InputTransform(offsets.astype(np.int64), shift, scale)
    return AcousticModel(FrontEnd(16000, 40), inputs, None, layers, log_priors)


def matrix_bytes(array: Array) -> bytes:
    """A binary matrix or vector."""
    sizes = b"".join(struct.pack("<bi", 4, size) for size in array.shape)
    return (b"FM " if array.ndim == 2 else b"FV ") + sizes + array.astype("<f4").tobytes()


def write_network(path: Path, layers: Layers) -> None:
    def component(kind: str, outputs: int, inputs: int, *arrays: Array) -> bytes:
        head = f"<{kind}> ".encode() + struct.pack("<bibi", 4, outputs, 4, inputs)
        return head + b"".join(map(matrix_bytes, arrays)) + b"<!EndOfComponent> "

    with path.open("wb") as file:
        file.write(b"\0B<Nnet> ")
        for number, (weight, bias) in enumerate(layers, 1):
            size = len(bias)
            file.write(component("AffineTransform", *weight.shape, weight, bias))
            if number < len(layers):
                file.write(component("ParametricRelu", size, size, np.ones(size), np.zeros(size)))
        file.write(component("Softmax", size, size) + b"</Nnet> ")
