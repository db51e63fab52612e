"""Letter-to-sound rules, as in Elpis's ``letter_to_sound.txt``."""

from itertools import takewhile
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark
from hubbub.base.text import own_lines, tokens
from hubbub.base.words import cased, plain_apostrophes

Rules = tuple[tuple[str, tuple[str, ...]], ...]
"""Letters in lower case, and their sounds. Those that are ignored have none."""

_CURE = "write lines of letters and their sounds, such as 'ng N'"
_CARRIER = "\N{DOTTED CIRCLE}"  # on which people write an accent by itself
_LONGEST = 12


def read_rules(path: Path) -> Rules:
    found: dict[str, tuple[str, ...]] = {}
    for number, line in own_lines(path, _CURE):
        if not (fields := list(takewhile(lambda field: field[0] != "#", tokens(line)))):
            continue
        letters, sounds = cased(plain_apostrophes(fields[0].strip(_CARRIER))), tuple(fields[1:])
        separated = not sounds and any(mark in letters[1:-1] for mark in ",;")
        if separated or not 0 < len(letters) <= _LONGEST or {"->", "=>", "\u2192"} & {*sounds}:
            raise HubbubError(f"{path}:{number}: '{line.strip()[:40]}' is no rule: {_CURE}")
        if found.setdefault(letters, sounds) != sounds:
            remark(f"{path}:{number}: an earlier rule for '{letters}' holds, whatever its case")
    if not found:
        raise HubbubError(f"{path} has no rule: {_CURE}")
    return tuple(found.items())
