"""Typed settings, read from a YAML file and ``section.key=value`` overrides."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.text import names, raw_lines

_KEY = re.compile(r"\w: ")


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys. A field's docstring is its description."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
    LEGACY: ClassVar[dict[str, Any]] = {}
    """By dotted name, how a release that lacked a setting behaved, where its default differs."""

    @classmethod
    def legacy_values(cls) -> dict[str, Any]:
        """The value to assume for each setting that a stored run does not mention."""
        return dict(flatten(cls().model_dump(mode="json"))) | cls.LEGACY


S = TypeVar("S", bound=Settings)
T = TypeVar("T")

if TYPE_CHECKING:
    Auto: TypeAlias = Annotated[T, "null until the data decide it"]
else:
    Auto = T | None


def auto(**bounds: Any) -> Any:
    """The default of an ``Auto`` setting: null, until ``resolved`` gives it a value."""
    return Field(default=None, **bounds)


def resolved(settings: S, defaults: Mapping[str, Any]) -> S:
    """The settings with ``defaults``, by dotted name, in place of their nulls."""
    given = {name: value for name, value in flatten(settings.model_dump()) if value is not None}
    return load_settings(type(settings), {**defaults, **given})


def _in_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the lower bound first")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_in_order)]


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, under dotted names."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def load_settings(
    kind: type[S],
    source: S | Mapping[str, Any] | StrPath | None = None,
    overrides: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    defaults: S | None = None,
) -> S:
    """Settings from defaults, then ``source`` (a mapping or a YAML file), then ``overrides``.

    Last come ``flags``: settings that have an option of their own, which are None if not given.
    """
    origin = "config"
    if isinstance(source, Settings):
        source = source.model_dump()
    elif isinstance(source, PathLike | str):
        origin, source = str(source), read_yaml(Path(source))
    given = {name: (value, origin) for name, value in flatten(source or {})}
    for override in names(overrides):
        name, equals, text = override.partition("=")
        if not equals:
            raise HubbubError(f"--set {override}: there is no '=': write section.key=value")
        given[name.strip()] = parse_yaml(text, f"--set {override}"), f"--set {override}"
    for name, value in (flags or {}).items():
        if value is not None:
            given[name] = value, f"--{name.partition('.')[0]}"

    nested = (defaults or kind()).model_dump()
    known = [name for name, _ in flatten(nested)]
    for name, (value, where) in given.items():
        if value is None and isinstance(nested.get(name), dict):
            continue  # a section whose keys are all commented out
        if name not in known:
            raise HubbubError(f"{where}: there is no setting '{name}': {_suggest(name, known)}")
        *sections, key = name.split(".")
        place = nested
        for section in sections:
            place = place[section]
        place[key] = value
    try:
        return kind.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        name = next(
            (key for key in known if name.startswith(f"{key}.")), name
        )  # less a union's arm
        where = given[name][1] if name in given else origin
        cause = first["msg"].removeprefix("Value error, ")
        value = f" cannot be {first['input']!r}" if name in known else ""
        raise HubbubError(f"{where}: {name}{value}: {cause[0].lower()}{cause[1:]}") from None


def dump_settings(settings: Settings, unused: set[str] | None = None) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json", exclude=unused), sort_keys=False)


def _suggest(name: str, known: list[str]) -> str:
    same_key = [other for other in known if other.endswith(f".{name}")]
    nearest = same_key or difflib.get_close_matches(name, known, n=1, cutoff=0)
    return "did you mean " + " or ".join(f"'{other}'" for other in nearest) + "?"


def read_yaml(path: Path) -> Mapping[str, Any]:
    text = "\n".join(line.rstrip() for _, line in raw_lines(path))
    if (
        "\n" not in text.strip()
        and len(_KEY.findall(text)) > 2
        and not text.lstrip().startswith("{")
    ):
        raise HubbubError(
            f"{path}: all its keys are on one line, so it has lost its line breaks, as when text "
            "is copied from a web page: download the raw file"
        )
    values = parse_yaml(text, str(path))
    if values is not None and not isinstance(values, Mapping):
        raise HubbubError(f"{path}: this is not a list of settings: write 'key: value' lines")
    return values or {}


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # such as a date that is none
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f":{mark.line + 1}" if mark and "\n" in text else ""
        raise HubbubError(f"{origin}{line}: {cause}: correct the YAML") from None
