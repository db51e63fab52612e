"""Well-known formats by their endings and first bytes, so that a refusal can name them."""

import re
from collections.abc import Collection
from pathlib import Path

from hubbub.base.errors import HubbubError

_ENDINGS = {
    "a workbook": ".xlsx .xlsm .xls .ods .numbers",
    "a word processor's document": ".docx .doc .odt .rtf .pages",
    "an archive": ".zip .tar .tgz .7z .rar .bz2 .zst",
    "a pickle": ".pkl .pickle .pt .pth .gpickle",
    "Parquet": ".parquet",
    "Arrow": ".arrow .feather",
    "HDF5": ".h5 .hdf5",
    "an SQLite database": ".sqlite .db",
    "a NumPy file": ".npy .npz",
    "a MATLAB file": ".mat",
    "PDF": ".pdf",
    "GEXF": ".gexf",
    "GraphML": ".graphml",
    "GML": ".gml",
    "Graphviz's DOT": ".dot .gv",
    "Matrix Market": ".mtx",
    "an adjacency list": ".adjlist",
    "XML": ".xml",
    "HTML": ".html .htm",
    "an ELAN file": ".eaf",
    "a Transcriber file": ".trs",
    "an EXMARaLDA file": ".exb",
    "a FLEx text": ".flextext",
    "a CHAT transcript": ".cha",
    "a TextGrid": ".textgrid",
    "subtitles": ".srt .vtt .ass .ssa .sbv .ttml",
    "a JSGF grammar": ".jsgf .gram",
    "KenLM's binary format": ".klm .binary",
    "JSON": ".json",
    "JSON Lines": ".jsonl .ndjson",
}
# These say too little of a file that is read, but are no name for one of another kind.
_ALSO_WRITTEN = {
    "a table": ".csv .tsv",
    "a compressed file": ".gz .xz",
    "audio or video": ".wav .flac .mp3 .ogg .opus .m4a .mp4",
    "a picture": ".png .jpg .jpeg .svg",
    "RTTM": ".rttm",
    "CTM": ".ctm",
    "YAML": ".yaml .yml",
    "another runtime's model": ".onnx .tflite .safetensors .mlmodel",
}
_KINDS = {end: kind for kind, ends in _ENDINGS.items() for end in ends.split()}
_WRITTEN = _KINDS | {end: kind for kind, ends in _ALSO_WRITTEN.items() for end in ends.split()}
_MAGIC = {
    b"PK\3\4": "a zip archive, such as a workbook or a Word document",
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    b"PAR1\x15": "Parquet",
    b"%PDF-": "PDF",
    b"{\\rtf1": "RTF",
    b"\x93NUMPY": "a NumPy file",
    b"SQLite format 3": "an SQLite database",
    b"mmap lm http": "KenLM's binary format",
    b"ooBinaryFile": "Praat's binary form",
}
_FIRST_LINES = {
    "a JSGF grammar": re.compile(r"#JSGF\b|#ABNF\b"),
    "Matrix Market": re.compile(r"%%MatrixMarket"),
    "a Pajek network": re.compile(r"\*[Vv]ertices \d"),
    "XML or HTML": re.compile(r"<\?xml |<!DOCTYPE |<html\b", re.I),
    "subtitles": re.compile(r"WEBVTT\b"),
    "a TextGrid": re.compile(r'File type = "ooTextFile'),
    "JSON": re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\[\s*[-\d"]|[\[{]$'),
}


def binary_kind(head: bytes) -> str | None:
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)


def check_readable(path: Path, cure: str, first_line: str = "") -> None:
    """Refuse a file whose ending or first line shows it to be of some other format."""
    kind = _KINDS.get(Path(path.name.lower().removesuffix(".gz").removesuffix(".xz")).suffix)
    kind = kind or next((k for k, start in _FIRST_LINES.items() if start.match(first_line)), None)
    if kind:
        cure = "give it to --grammar" if "JSGF" in kind else cure
        raise HubbubError(f"{path} is {kind}, which is not read here: {cure}")


def check_ending(path: Path, own: Collection[str]) -> None:
    """Refuse an output whose ending promises another format than one of ``own``."""
    end = path.suffix.lower()
    if end in _WRITTEN and end not in map(str.lower, own) and not path.is_dir():
        raise HubbubError(
            f"{path} would pass for {_WRITTEN[end]}, which cannot be written here: end the name "
            f"with {' or '.join(own)}"
        )
