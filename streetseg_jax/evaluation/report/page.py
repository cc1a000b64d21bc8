"""Self-contained HTML. Every string is escaped unless it is `Html`."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streetseg_jax.data.labels import Colour, LabelSpace
from streetseg_jax.data.media.images import encode

_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:1040px;
margin:0 auto;padding:16px;overflow-wrap:anywhere}
h1{font-size:1.5em}h2{font-size:1.15em;margin-top:2em;border-bottom:1px solid #d8dde6}
.scroll{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}
th,td{padding:3px 9px;text-align:right;border-bottom:1px solid #e8ebf0;white-space:nowrap}
th:first-child,td:first-child,.text td{text-align:left}.text td+td{white-space:normal}
.tiles{display:grid;grid-template-columns:repeat(auto-fit,minmax(140px,1fr));gap:8px}
.tiles div{background:#f1f4f9;border-radius:6px;padding:8px 12px}
.tiles b{display:block;font-size:1.6em}
.grid{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(var(--cell),100%),1fr));gap:12px}
figure{margin:0 0 10px}figcaption{font-size:.85em;color:#556}img,svg{width:100%;display:block}
svg text{font-size:12px;fill:#445}.note{background:#fff4d6;padding:8px 12px;border-radius:6px}
.key{display:inline-block;margin-right:12px}
.key i{display:inline-block;width:.8em;height:.8em;margin-right:5px;outline:1px solid #0003}
"""


class Html(str):
    """Markup, as opposed to text."""


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """An element. Attribute names lose a trailing underscore and get dashes for the others."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    body = "".join(c if isinstance(c, Html) else html.escape(str(c)) for c in children)
    return Html(f"<{name}{pairs}>" + ("" if name == "img" else f"{body}</{name}>"))


def document(title: str, parts: Iterable[Html]) -> bytes:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<link rel="icon" href="data:,">'
    )
    body = tag("body", tag("h1", title), *parts)
    return f"{head}{tag('title', title)}<style>{_STYLE}</style>{body}</html>".encode(
        "utf-8", "replace"
    )


def section(title: str, intro: str, *parts: Html) -> Html:
    return tag("section", tag("h2", title), tag("p", intro) if intro else "", *parts)


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], text: bool = False) -> Html:
    """Cells may be ready `td` elements. A table of `text` wraps, and one of numbers scrolls."""

    def cell(value: Any) -> Html:
        return value if isinstance(value, Html) and value.startswith("<td") else tag("td", value)

    head = tag("tr", *(tag("th", name) for name in header))
    body = (tag("tr", *map(cell, row)) for row in rows)
    return tag("div", tag("table", head, *body, class_="text" if text else ""), class_="scroll")


def key(name: str, colour: Colour | str) -> Html:
    """A name behind a patch of its colour."""
    css = colour if isinstance(colour, str) else "#{:02x}{:02x}{:02x}".format(*colour)
    return tag("span", tag("i", style=f"background:{css}"), name, class_="key")


def legend(labels: LabelSpace) -> Html:
    return tag("p", *map(key, labels.names, labels.colours, strict=False))


def picture(rgb: np.ndarray, caption: str) -> Html:
    data = base64.b64encode(encode(np.ascontiguousarray(rgb), "JPEG")).decode()
    image = tag("img", src=f"data:image/jpeg;base64,{data}", alt=caption)
    return tag("figure", image, tag("figcaption", caption))


def grid(parts: Iterable[Html], cell_width: int) -> Html:
    return tag("div", *parts, class_="grid", style=f"--cell:{cell_width}px")
