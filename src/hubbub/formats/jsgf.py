"""Grammars in the JSpeech Grammar Format, version 1.0."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hubbub.base.errors import HubbubError
from hubbub.base.problems import remark

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/)|(?P<weight>/[^/*\n][^/\n]*/)|(?P<rule><[^<>\s]+>)
    |(?P<quoted>"(?:[^"\\\n]|\\.)*")|(?P<tag>\{(?:[^}\\]|\\.)*\})|(?P<mark>[;=|*+()\[\]])
    |(?P<word>[^\s;=|*+()\[\]<>{}/"]+)|(?P<stray>.)""",
    re.S | re.X,
)
_CLOSING = {"(": ")", "[": "]"}
_DEEPEST = 100


@dataclass(frozen=True)
class Expansion:
    kind: Literal["words", "rule", "sequence", "choice", "repeat"]
    """A repeat has its one part once or more. An empty sequence is <NULL>, and choice <VOID>."""
    text: str = ""
    parts: tuple["Expansion", ...] = ()
    weights: tuple[float, ...] = ()
    """Of a choice's parts, if they have any."""
    line: int = 0


NOTHING = Expansion("sequence")


@dataclass(frozen=True)
class Grammar:
    start: Expansion
    """The choice among the public rules."""
    rules: dict[str, Expansion]


def is_jsgf(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsgf", ".gram") or text.lstrip().upper().startswith("#JSGF")


def parse_jsgf(path: Path, text: str) -> Grammar:
    return _Parser(path, text).grammar()


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._at, self._name = path, 0, ""
        self._tokens: list[tuple[str, str, int]] = []
        self._used: list[Expansion] = []
        line, tagged = 1, 0
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "stray":
                raise self._error(line, f"a '{match[0]}' lacks its partner: close it, or remove it")
            if match.lastgroup == "tag":
                tagged = tagged or line
            elif match.lastgroup != "skip":
                self._tokens.append((match.lastgroup or "", match[0], line))
            line += match[0].count("\n")
        self._tokens.append(("end", "", self._tokens[-1][2] if self._tokens else 1))
        if tagged:
            remark(f"{path}:{tagged}: tags in braces are not used: a result holds only the words")

    def grammar(self) -> Grammar:
        if self._peek().upper() == "#JSGF":
            for _ in range(4):  # with the version, and maybe an encoding and a locale
                self._at += self._tokens[self._at][0] == "word"
            self._expect(";")
        if self._take("grammar"):
            self._name = self._next("word", "the grammar's name")
            self._expect(";")
        rules, public = {"NULL": NOTHING, "VOID": Expansion("choice")}, []
        while self._peek():
            line = self._line
            if self._peek() == "import":
                raise self._error(line, "imports are not followed: copy their rules into this file")
            shown, name = self._take("public"), self._next("rule", "a rule's <name>")[1:-1]
            if name in rules:
                raise self._error(line, f"<{name}> is defined already: give it another name")
            self._expect("=")
            rules[name] = self._choice(0)
            self._expect(";")
            public += shown * [Expansion("rule", name, line=line)]
        for use in self._used:
            if use.text not in rules:
                raise self._error(use.line, f"<{use.text}> is not defined: add that rule")
        if not public:
            raise HubbubError(f"{self._path} has no public rule: put 'public' before what is said")
        reached = {each.text for each in (*self._used, *public)} | {"NULL", "VOID"}
        if idle := [name for name in rules if name not in reached]:
            remark(f"{self._path}: <{'>, <'.join(idle)}> is not public, and no rule uses it")
        return Grammar(Expansion("choice", parts=tuple(public)), rules)

    def _choice(self, depth: int) -> Expansion:
        parts, weights, line = list[Expansion](), list[float](), self._line
        if depth > _DEEPEST:
            raise self._error(line, f"brackets are over {_DEEPEST} deep: name some parts as rules")
        while not parts or self._take("|"):
            if self._tokens[self._at][0] == "weight":
                weights.append(self._weight())
            items = [self._item(depth)]
            while self._peek() not in ("|", ";", ")", "]", ""):
                items.append(self._item(depth))
            parts.append(Expansion("sequence", parts=tuple(items)))
        if weights and len(weights) != len(parts):
            raise self._error(line, "only some alternatives have a /weight/: give one to each")
        return Expansion("choice", parts=tuple(parts), weights=tuple(weights))

    def _weight(self) -> float:
        line, text = self._line, self._next("weight", "")
        try:
            if 0 <= (weight := float(text[1:-1].strip().rstrip("fF"))) < math.inf:
                return weight
        except ValueError:
            pass
        raise self._error(line, f"{text[:40]} is no weight: write a number, such as /0.5/")

    def _item(self, depth: int) -> Expansion:
        kind, text, line = self._tokens[self._at]
        if text in _CLOSING:
            self._at += 1
            item = self._choice(depth + 1)
            self._expect(_CLOSING[text])
            item = _optional(item) if text == "[" else item
        elif kind == "rule":
            name = self._next(kind, "")[1:-1]
            for prefix in (self._name, self._name.rpartition(".")[2]):
                name = name.removeprefix(f"{prefix}.")
            self._used.append(item := Expansion("rule", name, line=line))
        elif kind == "quoted":
            item = Expansion(
                "words", re.sub(r"\\(.)", r"\1", self._next(kind, "")[1:-1]), line=line
            )
        else:
            wanted = "a ';' after the last rule" if text == "=" else "a word, a <rule> or a bracket"
            item = Expansion("words", self._next("word", wanted), line=line)
        if self._take("+"):
            return Expansion("repeat", parts=(item,))
        return _optional(Expansion("repeat", parts=(item,))) if self._take("*") else item

    @property
    def _line(self) -> int:
        return self._tokens[self._at][2]

    def _peek(self) -> str:
        return self._tokens[self._at][1]

    def _take(self, text: str) -> bool:
        self._at += (found := self._peek() == text)
        return found

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise self._missing(f"a '{mark}'")

    def _next(self, kind: str, wanted: str) -> str:
        if self._tokens[self._at][0] != kind:
            raise self._missing(wanted)
        self._at += 1
        return self._tokens[self._at - 1][1]

    def _missing(self, wanted: str) -> HubbubError:
        found = f"'{self._peek()[:40]}'" if self._peek() else "the end of the file"
        return self._error(self._line, f"{wanted} is missing before {found}: correct the JSGF")

    def _error(self, line: int, message: str) -> HubbubError:
        return HubbubError(f"{self._path}:{line}: {message}")


def _optional(item: Expansion) -> Expansion:
    return Expansion("choice", parts=(item, NOTHING))
