"""The HTML report of one evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streetseg_jax.config import flatten
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.rendering import overlay, truth_overlay
from streetseg_jax.evaluation.gallery import Gallery
from streetseg_jax.evaluation.metrics import caveats, percent, precision_name
from streetseg_jax.evaluation.report import charts, page
from streetseg_jax.evaluation.report.page import Html, tag

Metrics = Mapping[str, Any]
_CURVE_NAMES = {
    "focused": "focused bias",
    "near": "bias near confident pixels",
    "everywhere": "plain bias",
}
_COLUMNS = {"iou": "IoU", "precision": "precision", "recall": "recall", "instance_iou": "iIoU"}
_LARGEST_MATRIX = 40


def _tiles(metrics: Metrics) -> Html:
    tiles = {
        "mIoU": percent(metrics["mean_iou"]),
        "mean class accuracy": percent(metrics["mean_class_accuracy"]),
        "pixel accuracy": percent(metrics["pixel_accuracy"]),
    }
    tiles = tiles if metrics["confusion"] else {}
    if (people := metrics["protected"]) and people["objects"]:
        tiles[f"missed: {people['missed']} of {people['objects']}"] = (
            percent(people["miss_rate"]) + "%"
        )
        tiles["false alarms a frame"] = f"{people['false_alarms_per_frame']:.2f}"
        tiles[precision_name(people)] = percent(people["precision"])
    return tag("div", *(tag("div", tag("b", v), name) for name, v in tiles.items()), class_="tiles")


def _class_tables(metrics: Metrics, labels: LabelSpace) -> Html:
    keys = [key for key in _COLUMNS if key in metrics["classes"][0]]
    rows = [
        [page.key(row["name"], colour), *(percent(row[key]) for key in keys)]
        for row, colour in zip(metrics["classes"], labels.colours, strict=True)
    ]
    groups = metrics["groups"]
    rows += [[tag("b", f"group {g['group']}"), *(percent(g[key]) for key in keys)] for g in groups]
    members = " ".join(f"Importance group {g['group']}: {', '.join(g['classes'])}." for g in groups)
    return page.section(
        "Classes", f"In percent. {members}", page.table(["class", *map(_COLUMNS.get, keys)], rows)
    )


def _confusion(metrics: Metrics, labels: LabelSpace) -> Html:
    counts = np.array(metrics["confusion"])
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_LARGEST_MATRIX])
    counts = np.column_stack([counts, metrics["unclassified"]])
    columns = [*shown, -1] if counts[:, -1].any() else list(shown)
    shares = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[shown][:, columns]
    names = [labels.names[i] for i in shown]

    def cell(share: float) -> Html:
        text = f"{100 * share:.0f}" if share >= 0.005 else ""
        return tag("td", text, style=f"background:rgba(31,102,193,{0.55 * share**0.6:.2f})")

    rows = [[name, *map(cell, row)] for name, row in zip(names, shares, strict=True)]
    intro = "Each row is a true class, split in percent by what was predicted."
    if len(shown) < len(counts):
        intro += f" These are the {len(shown)} largest classes; metrics.json has all."
    return page.section(
        "Confusion", intro, page.table(["", *names, "no class"][: len(columns) + 1], rows)
    )


def miss_curve(curve: Sequence[Metrics], x: str = "false_alarms_per_frame") -> list[charts.Point]:
    """The useful part of a curve: it ends once nearly all are found, or as blobs start to merge."""
    points: list[charts.Point] = []
    for before, point in zip([curve[0], *curve], curve, strict=False):
        alarms = point["false_alarms_per_frame"]
        if len(points) > 4 and (before["miss_rate"] < 0.005 or alarms > 15):
            break
        points.append(((point[x] or 0) * (100 if x == "mean_iou" else 1), 100 * point["miss_rate"]))
    return points


def _people(people: Metrics, mean_iou: float | None) -> Html:
    title = f"Missed objects: {', '.join(people['classes'])}"
    if not people["objects"]:
        return page.section(title, "This split holds no protected object, so none can be missed.")
    figures = []
    for key, label, now in (
        ("false_alarms_per_frame", "false alarms a frame", people["false_alarms_per_frame"]),
        ("mean_iou", "mIoU", 100 * (mean_iou or 0)),
    )[: 1 + (mean_iou is not None)]:
        lines = {_CURVE_NAMES[name]: miss_curve(c, key) for name, c in people["curves"].items()}
        mark = {"operating point": (now, 100 * people["miss_rate"])}
        figures += [charts.line_chart(lines, label, "missed, %", mark)] if lines else []
    sizes = people["by_size"]
    counts = {key: [row[key] for row in sizes] for key in ("objects", "missed")}
    names = [f"from {row['from_pixels']} pixels" for row in sizes]
    figures.append(charts.bar_chart(names, counts, "By size, at 480x360"))
    found = "a quarter of its box gets" if people["by_boxes"] else "half of its pixels get"
    true = "box of a person or a cycle" if people["by_boxes"] else "true one"
    intro = (
        f"An object is found when {found} a protected class. A false alarm is a predicted object "
        f"that overlaps no {true}. Curves vary a bias on the protected classes."
    )
    return page.section(title, intro, page.grid(figures, 320))


def _galleries(gallery: Gallery, labels: LabelSpace) -> list[Html]:
    titles = {
        "missed": "Largest missed objects",
        "false_alarms": "Largest false alarms",
        "worst": "Worst frames",
        "typical": "Frames drawn at random",
    }
    sections = []
    for kind, title in titles.items():
        pictures, close_up = [], kind in ("missed", "false_alarms")
        for exhibit in gallery.exhibits[kind]:
            truth, predicted = exhibit.views(144 if close_up else 256)
            views = [
                truth.image,
                truth_overlay(truth, labels),
                overlay(truth.image, predicted, labels),
            ]
            pictures.append(page.picture(np.hstack(views), exhibit.caption))
        if pictures:
            parts = page.legend(labels), page.grid(pictures, 320 if close_up else 700)
            sections.append(page.section(title, "Photo, truth, prediction.", *parts))
    return sections


def training_curves(rows: Sequence[Metrics]) -> Html:
    """The loss, averaged into at most 100 points, and the scores on val."""
    blocks = np.array_split(np.array([(r["step"], r["loss"]) for r in rows]), min(len(rows), 100))
    means = [(float(block[:, 0].mean()), float(block[:, 1].mean())) for block in blocks]
    figures = [charts.line_chart({"loss": means}, "step", "loss")]
    if scored := [(r["step"], 100 * r["val_mean_iou"]) for r in rows if "val_mean_iou" in r]:
        figures.append(charts.line_chart({"val": scored}, "step", "mIoU on a sample of val"))
    return page.section("Training", "", page.grid(figures, 320))


def render_report(
    metrics: Metrics, labels: LabelSpace, gallery: Gallery, extras: Sequence[Html] = ()
) -> bytes:
    protocol = metrics["protocol"]
    facts = [
        (
            name.replace("_", " "),
            ", ".join(map(str, value)) if isinstance(value, list | tuple) else value,
        )
        for name, value in flatten(protocol).items()
        if value is not None
    ]
    parts = [
        tag("p", protocol.get("method", protocol["model"])),
        _tiles(metrics),
        *(tag("p", line, class_="note") for line in caveats(protocol)),
        *([_people(metrics["protected"], metrics["mean_iou"])] if metrics["protected"] else []),
        *(part(metrics, labels) for part in (_class_tables, _confusion) if metrics["confusion"]),
        *_galleries(gallery, labels),
        *extras,
        page.section("Protocol", "", page.table([], facts, text=True)),
    ]
    return page.document(f"Evaluation on {protocol['data']} {protocol['split']}", parts)
