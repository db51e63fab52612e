"""Kaldi's programs as an oracle."""

import os
import subprocess


class Kaldi:
    def __init__(self, programs):
        self._environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def __call__(self, *command, stdin=None):
        done = subprocess.run(
            list(map(str, command)), input=stdin, env=self._environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout


def text_matrices(matrices):
    """A Kaldi text archive."""
    return "".join(
        f"{key} [\n" + "\n".join(" ".join(map(repr, row)) for row in matrix.tolist()) + " ]\n"
        for key, matrix in matrices.items()
    ).encode()
