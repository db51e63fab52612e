"""Files to and from plain arrays and dataclasses."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.formats.kaldi.kinds import read_kaldi, write_kaldi
    from hubbub.formats.nerv import read_nerv
    from hubbub.formats.pipes import allowing_pipes

__all__ = ["allowing_pipes", "read_kaldi", "read_nerv", "write_kaldi"]

_HOMES = {"allowing_pipes": "pipes", "read_nerv": "nerv"}
_HOMES |= dict.fromkeys(("read_kaldi", "write_kaldi"), "kaldi.kinds")
__getattr__ = lazy_names(__name__, _HOMES)
