"""The account of a foreign config: each key is honoured, has no effect, or is refused."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from hubbub.base.config import flatten


class KeyReport:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.given = dict(flatten(config))
        self.given |= {key: None for key, value in config.items() if value == {}}
        self.values: dict[str, Any] = {}
        """The translated settings, under Hubbub's names."""
        self.honoured: dict[str, list[str]] = {}
        """Each key's settings. It has none if it asks for what is always done."""
        self.idle: dict[str, str] = {}
        self.refused: dict[str, str] = {}
        self._known: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._known.add(key)
        return default if (value := self.given.get(key)) is None else value

    def put(self, key: str, values: Mapping[str, Any]) -> None:
        """Honour ``key``, or its default, with these settings."""
        self._known.add(key)
        self.values |= values
        self.honoured.setdefault(key, []).extend(values)

    def carry(
        self, key: str, ours: str, default: Any, convert: Callable[[Any], Any] = lambda value: value
    ) -> None:
        try:
            self.put(key, {ours: convert(self.get(key, default))})
        except (TypeError, ValueError, LookupError):
            self.refuse(key, "it is not of the kind or among the values that the key takes")

    def choose(self, key: str, ours: str, default: Any, options: Mapping[Any, Any]) -> None:
        if self.only(key, default, *options):
            self.put(key, {ours: options[self.get(key, default)]})

    def only(self, key: str, default: Any, *allowed: Any, why: str = "") -> bool:
        """Honour ``key`` if it is ``allowed`` (by default, only ``default``), else refuse it."""
        if self.get(key, default) in (allowed := allowed or (default,)):
            self.put(key, {})
            return True
        names = " or ".join("null" if value is None else str(value) for value in allowed)
        self.refuse(key, f"{why or 'nothing else is built'}: set it to {names}")
        return False

    def ignore(self, reason: str, *keys: str) -> None:
        """Mark these keys, and all under them not yet accounted for, as having no effect."""
        self._known.update(keys)
        for name in self._open():
            if any(f"{name}.".startswith(f"{key}.") for key in keys):
                self.idle[name] = reason

    def refuse(self, key: str, reason: str) -> None:
        found = f"is {str(self.given[key])[:60]}" if key in self.given else "is missing"
        self.refused[key] = f"{key} {found}, and {reason}"

    def close(self) -> None:
        for key in self._open():
            if key.endswith("_conf") and self.given[key] is None:
                self.put(key, {})
            else:
                (nearest,) = difflib.get_close_matches(key, self._known, n=1, cutoff=0)
                self.refused[key] = f"{key} is no key of SOND's: did you mean '{nearest}'?"

    def _open(self) -> list[str]:
        settled = self.honoured.keys() | self.idle.keys() | self.refused.keys()
        return [key for key in self.given if key not in settled]
