"""Running commands on a GPU, and what the simulated one's steps cost the host."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np


class Gpu:
    """A real one, whose steps are not counted."""

    name, simulated = "cuda", False

    def python(self, code):
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert not done.returncode, done.stderr


class SimulatedGpu(Gpu):
    """Until the test ends, new processes find a GPU named ``sim``, which ``auto`` takes."""

    name, simulated = "sim", True

    def __init__(self, monkeypatch, folder):
        self._steps = folder / "steps.jsonl"
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("simulated")), prepend=":")
        monkeypatch.setenv("SIMULATED_STEPS", str(self._steps))

    def steps(self):
        """Those since the last call."""
        lines = self._steps.read_text().splitlines()
        self._steps.unlink()
        return list(map(json.loads, lines))


def waiting(steps):
    """The share of the steps before which the host waited. An epoch's first always has."""
    return np.mean([bool(step["waits"]) for step in steps])


def median(steps, way):
    return np.median([step[way] for step in steps])
