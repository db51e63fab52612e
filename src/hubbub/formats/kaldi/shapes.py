"""The shape files of ESPnet and FunASR, which give each id's length and maybe its width."""

import re
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.formats.corpora.kaldi_folder import keyed_lines

_SHAPE = re.compile(r"(\d{1,12})(?:\s*,\s*(\d{1,6}))?")


def read_shapes(path: Path) -> dict[str, tuple[int, int]]:
    shapes = {}
    for number, key, rest in keyed_lines(path):
        if not (match := _SHAPE.fullmatch(rest)):
            raise HubbubError(f"{path}:{number}: '{rest}' is no shape: write 'id length,width'")
        shapes[key] = int(match[1]), int(match[2] or 1)
    return shapes
