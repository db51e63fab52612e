"""Fuzz a parser: ``pip install atheris``, then ``python tests/fuzz.py NAME [libFuzzer's flags]``.

Anything but a ``HubbubError`` is a finding. Keep those in ``formats/test_damage.py``.
"""

import logging
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

from hubbub import HubbubError
from support.parsers import PARSERS

if len(sys.argv) < 2 or sys.argv[1] not in PARSERS:
    sys.exit(f"name one of {', '.join(PARSERS)}")
parse, seeds = PARSERS[sys.argv[1]]


def attempt(data):
    with suppress(HubbubError):
        parse(data)


def instrument():
    """Numba cannot compile instrumented functions, so kernels and their wrappers are left out."""
    for name, module in list(sys.modules.items()):
        if name.startswith("hubbub.formats"):
            found = [v for v in vars(module).values() if getattr(v, "__module__", "") == name]
            members = [m for v in found if isinstance(v, type) for m in vars(v).values()]
            for function in (getattr(each, "__func__", each) for each in found + members):
                if type(function) is type(attempt):
                    atheris.instrument_func(function)


logging.disable()
warnings.simplefilter("error")
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds):
        attempt(seed)  # kernels are compiled before the clock runs
        (Path(corpus) / str(number)).write_bytes(seed)
    instrument()
    limits = "-max_total_time=120", "-timeout=5", "-malloc_limit_mb=256"
    atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[2:]], attempt)
    atheris.Fuzz()
