"""Which column of a table is which: as the user says, or else by its name or its place."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from hubbub.base.config import Settings

# Column names without case and punctuation, the likeliest first.
SOURCE = ["source", "src", "from", "sourceid", "fromid", "fromnodeid", "node1", "id1", "u"]
SOURCE += ["srcid"]
TARGET = ["target", "dst", "to", "dest", "destination", "targetid", "toid", "tonodeid"]
TARGET += ["node2", "id2", "v", "dstid"]
WEIGHT = ["weight", "edgeweight", "weights", "w"]
NODE = ["node", "nodeid", "id", "nodes", "vertex", "vertexid", "name", "nodename"]
LABEL = ["label", "labels", "class", "classes", "target"]
MAYBE_LABEL = ["y", "category", "group"]
SPLIT = ["split", "set", "subset", "partition"]
FEATURE = ["feature", "featureid", "feat", "attribute", "word", "term", "token", "key", "column"]
VALUE = ["value", "val", "count", "weight", "tfidf"]


class Columns(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str = ""
    """As `--source`. A column is given by name, or by number from 1; empty finds it."""
    target: str = ""
    """As `--target`."""
    weight: str = ""
    """As `--weight`. `none` reads no weights."""
    node: str = ""
    """As `--node`: the ids in the features, labels and split tables."""
    labels: tuple[str, ...] = ()
    """As `--label`. Several are columns of 0 and 1."""
    task: Literal["auto", "classification", "regression"] = "auto"
    """As `--task`: whether labels that are numbers name classes or are quantities."""
    fold: int = Field(default=1, ge=1)
    """As `--fold`: which of several splits in one file is used."""
    categorical: tuple[str, ...] = ()
    """As `--categorical`: features that are categories although they are numbers."""
    ignored: tuple[str, ...] = ()
    """As `--ignore`: columns that are no features."""
    dates: bool = True
    """Whether features that look like dates are read as such, or as categories."""
    header: Literal["auto"] | bool = "auto"
    """Whether the tables begin with a header."""
    layout: Literal["auto", "rows", "triples", "matrix"] = "auto"
    """The layout of the features: `rows` with an id, `triples`, or a bare `matrix`."""
    unlabelled: tuple[str, ...] = ("NA", "NaN", "nan", "?")
    """Labels that mean no label, as an empty cell does."""
    separators: str = ";|"
    """Each of these characters separates several labels in a cell."""
    missing: Literal["refuse", "zeros"] = "refuse"
    """What becomes of a node that the features table lacks."""

    @field_validator("labels", "categorical", "ignored", "unlabelled", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int) else value

    @property
    def stated_header(self) -> bool | None:
        return None if self.header == "auto" else self.header
