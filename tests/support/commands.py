"""Running ``hubbub`` as a user does."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "hubbub"]


def hubbub(*arguments, fails=False):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert bool(done.returncode) == fails, done.stderr
    return done
