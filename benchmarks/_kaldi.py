"""Kaldi's programs, and its nnet1 systems in Hubbub's terms."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.front_ends import Fbank
from hubbub.asr.models.trained import MlpLayers
from hubbub.features.transform import InputTransform
from hubbub.formats.kaldi.nnet import read_nnet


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


def read_model(nnet: Path, transform: Path, counts: Path) -> AcousticModel:
    """A ReLU network, its splice, shift and scale, and its priors. It has no HMM."""
    layers = [each.arrays for each in read_nnet(nnet) if each.kind == "AffineTransform"]
    (offsets,), (shift,), (scale,) = (each.arrays for each in read_nnet(transform))
    seen = np.array(counts.read_text().strip("[] \n").split(), float)
    log_priors = np.log(seen / seen.sum() + 1e-20).astype(np.float32)
    inputs = InputTransform(offsets.astype(np.int64), shift, scale)
    return AcousticModel(Fbank(16000, 40), inputs, None, MlpLayers(layers), log_priors)
