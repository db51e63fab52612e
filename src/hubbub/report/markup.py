"""HTML in which a string is always text. Only what is made here counts as markup."""

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    __slots__ = ()


def tag(name: str, *children: object, **attributes: object) -> Markup:
    own = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(shown(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(c if isinstance(c, Markup) else html.escape(shown(c)) for c in children)
    return Markup(f"<{name}{own}>{inner}</{name}>")


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return "" if value is None else str(value)


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    def cell(value: object) -> Markup:
        return tag("td", value, **({"class_": "number"} if isinstance(value, int | float) else {}))

    body = (tag("tr", *map(cell, row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", name) for name in heading)), *body)
