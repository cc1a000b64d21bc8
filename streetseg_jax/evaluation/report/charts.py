"""Line, scatter and bar charts as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from streetseg_jax.evaluation.report.page import Html, key, tag

Point = tuple[float, float]
_COLOURS = "#1f66c1", "#d9730d", "#2a9160", "#c0392b", "#7d4fb3", "#6b7280", "#0e9aa7", "#b8860b"
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 420, 270, 52, 40, 14


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _ticks(values: Sequence[float]) -> np.ndarray:
    """About five round numbers that enclose the values."""
    low, high = min(values, default=0), max(values, default=1)
    span = high - low or abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * m for m in (1, 2, 5, 10) if span / (unit * m) <= 6)
    first = math.floor(low / step)
    return np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step


def _text(text: str, x: float, y: float, anchor: str = "middle", **more: str) -> Html:
    return tag("text", text, x=round(x, 1), y=round(y, 1), text_anchor=anchor, **more)


def _axes(
    points: Sequence[Point], x_label: str, y_label: str
) -> tuple[list[Html], Callable[[Point], Point]]:
    """The grid and its labels, and the function from data to drawing coordinates."""
    xs, ys = _ticks([p[0] for p in points]), _ticks([p[1] for p in points])
    base = _HEIGHT - _BOTTOM

    def place(point: Point) -> Point:
        x = _LEFT + (point[0] - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - _MARGIN)
        y = base - (point[1] - ys[0]) / (ys[-1] - ys[0]) * (base - _MARGIN)
        return round(float(x), 1), round(float(y), 1)

    parts = [_text(x_label, (_WIDTH + _LEFT) / 2, _HEIGHT - 5)]
    parts.append(_text(y_label, -base / 2, 12, transform="rotate(-90)"))
    parts += [_text(f"{x:g}", place((x, 0))[0], base + 16) for x in xs]
    for value in ys:
        y = place((0, value))[1]
        parts.append(tag("path", d=f"M{_LEFT} {y}H{_WIDTH - _MARGIN}", stroke="#e2e6ee"))
        parts.append(_text(f"{value:g}", _LEFT - 5, y + 4, "end"))
    return parts, place


def _figure(parts: Sequence[Html], names: Sequence[str], title: str, height: int = _HEIGHT) -> Html:
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)
    keys = [key(name, _colour(i)) for i, name in enumerate(names) if len(names) > 1]
    return tag("figure", svg, tag("figcaption", *keys))


def line_chart(
    series: Mapping[str, Sequence[Point]],
    x_label: str,
    y_label: str,
    marks: Mapping[str, Point] | None = None,
) -> Html:
    """Lines, and labelled points. With no lines it is a scatter plot."""
    marks = marks or {}
    everything = [point for line in series.values() for point in line] + list(marks.values())
    parts, place = _axes(everything, x_label, y_label)
    for index, line in enumerate(series.values()):
        points = [place(point) for point in line]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(
            tag("polyline", points=path, fill="none", stroke=_colour(index), stroke_width=2)
        )
        if len(points) < 10:
            parts += [tag("circle", cx=x, cy=y, r=3, fill=_colour(index)) for x, y in points]
    for name, point in marks.items():
        x, y = place(point)
        side = 1 if x < _WIDTH * 0.7 else -1
        parts.append(tag("circle", cx=x, cy=y, r=4.5, fill="#111"))
        parts.append(_text(name, x + 8 * side, y - 4, "start" if side > 0 else "end"))
    return _figure(parts, list(series), f"{y_label} against {x_label}")


def bar_chart(names: Sequence[str], series: Mapping[str, Sequence[float]], title: str) -> Html:
    """Horizontal bars, one for each series beside each name."""
    longest = max([1e-9, *(value for values in series.values() for value in values)])
    row, left = 15 * len(series) + 7, 120
    parts = [_text(title, left, 12, "start")]
    for i, name in enumerate(names):
        parts.append(_text(name[:18], left - 6, 22 + i * row + row / 2, "end"))
        for j, values in enumerate(series.values()):
            y, width = 22 + i * row + 15 * j, round(values[i] / longest * (_WIDTH - left - 50), 1)
            parts.append(tag("rect", x=left, y=y, width=width, height=13, fill=_colour(j)))
            parts.append(_text(f"{round(values[i], 1):g}", left + width + 4, y + 11, "start"))
    return _figure(parts, list(series), title, 26 + row * len(names))
