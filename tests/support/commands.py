"""Running ``hubbub`` as a user does."""

import os
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "hubbub"]


def hubbub(*arguments, fails=False):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert bool(done.returncode) == fails, done.stderr
    return done


def killed_at(checkpoint, *arguments, command=COMMAND):
    """Kill training once it has written this checkpoint. Returns what it printed."""
    whole = [*command, *map(str, arguments)]
    with subprocess.Popen(whole, stderr=subprocess.PIPE, text=True) as process:
        while not checkpoint.exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.kill()
        return process.stderr.read()


def unprivileged(command):
    """Root is exempt from limits and permissions, unless it gives that up."""
    rights = "--bounding-set=-sys_admin,-sys_resource,-dac_override"
    return ["setpriv", rights, *command] if os.geteuid() == 0 else command
