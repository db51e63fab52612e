"""A model's folder, and the options of the search that it keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hubbub.asr.decoding.confidence import TERMS
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.base.files import atomic_folder, check_stamp, damaged, read_json, stamp, write_json
from hubbub.formats.store import verify_arrays

_KIND, _VERSION = "hubbub-recognizer", 2
_OPTION_KEYS = "lm_weight", "word_penalty", "beam", "max_active"


@dataclass(frozen=True)
class DecodeOptions:
    lm_weight: float
    """The inverse of the acoustic scale."""
    word_penalty: float
    beam: float
    max_active: int
    calibration: tuple[float, ...] = ()
    """As ``confidence.py`` fits it. Without, confidences are the lattice's posteriors."""

    def to_json(self) -> dict[str, Any]:
        values = self.lm_weight, self.word_penalty, self.beam, self.max_active
        return dict(zip(_OPTION_KEYS, values, strict=True))

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(*(values[key] for key in _OPTION_KEYS))


def save_model(
    folder: Path,
    model: AcousticModel,
    graph: WordGraph,
    options: DecodeOptions,
    dictionary: Dictionary,
) -> None:
    with atomic_folder(folder) as partial:
        dictionary.save(partial)
        model.save(partial / "acoustic.safetensors")
        graph.save(partial / "graph.safetensors")
        values = options.to_json() | {"calibration": options.calibration}
        write_json(partial / "model.json", stamp(_KIND, _VERSION) | values)


def read_options(folder: Path) -> DecodeOptions:
    header = read_json(folder / "model.json")
    check_stamp(folder / "model.json", header, _KIND, _VERSION)
    calibration = header.get("calibration", [])  # version 1 has none
    sound = isinstance(calibration, list) and len(calibration) in (0, TERMS)
    values = [*map(header.get, _OPTION_KEYS), *(calibration if sound else [None])]
    if not all(isinstance(value, int | float) for value in values) or header["lm_weight"] <= 0:
        raise damaged(folder / "model.json", "a number in it is missing or wrong")
    return replace(DecodeOptions.of(header), calibration=tuple(calibration))


def check_whole(folder: Path) -> None:
    """Raise ``Damaged`` unless each file of a model's folder is there and sound."""
    read_json(folder / "model.json")
    Dictionary.load(folder)
    for name in ("acoustic", "graph"):
        verify_arrays(folder / f"{name}.safetensors")
