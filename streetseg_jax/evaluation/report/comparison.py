"""Several models' scores on one split, as rows and as a page."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streetseg_jax.evaluation.bootstrap import RESAMPLES, interval
from streetseg_jax.evaluation.metrics import percent
from streetseg_jax.evaluation.report import charts, page
from streetseg_jax.evaluation.report.page import Html
from streetseg_jax.evaluation.report.single import Metrics, miss_curve

Row = dict[str, Any]


def difference_rows(scores: Mapping[str, Mapping[str, np.ndarray]]) -> list[Row]:
    """One row for each score of each model, with its paired difference from the first model."""
    baseline, rows = next(iter(scores.values())), []
    for score in baseline:
        for model, own in scores.items():
            value, change = interval(own[score]), interval(own[score] - baseline[score])
            row: Row = {"score": score, "model": model}
            row |= dict(zip(("value", "low", "high"), value, strict=True))
            row |= dict(
                zip(("difference", "difference_low", "difference_high"), change, strict=True)
            )
            verdict = (
                "within noise"
                if change[1] <= 0 <= change[2]
                else "higher"
                if change[1] > 0
                else "lower"
            )
            rows.append(row | {"verdict": "baseline" if own is baseline else verdict})
    return rows


def as_text(row: Row) -> list[str]:
    change = "{difference:+.2f} ({difference_low:+.2f} to {difference_high:+.2f})".format(**row)
    value = "{value:.2f} ({low:.2f} to {high:.2f})".format(**row)
    return [
        row["score"],
        row["model"],
        value,
        "" if row["verdict"] == "baseline" else change,
        row["verdict"],
    ]


HEADER = ["score", "model", "value", "difference", "verdict"]


def _curves(results: Mapping[str, Metrics]) -> list[Html]:
    curves = {
        name: metrics["protected"]["curves"].get(metrics["protocol"]["spread"])
        for name, metrics in results.items()
        if metrics["protected"] and metrics["protected"]["objects"]
    }
    figures = [
        charts.line_chart(
            {name: miss_curve(c, key) for name, c in curves.items()}, label, "missed, %"
        )
        for key, label in (("false_alarms_per_frame", "false alarms a frame"), ("mean_iou", "mIoU"))
        if curves and next(iter(curves.values()))[0][key] is not None
    ]
    intro = (
        "Misses trade against the other scores. Each curve varies a bias on the protected classes."
    )
    return [page.section("Missed objects", intro, page.grid(figures, 320))] if curves else []


def _by_class(results: Mapping[str, Metrics]) -> Html:
    def parts(metrics: Metrics) -> list[Metrics]:
        return metrics["classes"] + [g | {"name": f"group {g['group']}"} for g in metrics["groups"]]

    names = [part["name"] for part in parts(next(iter(results.values())))]
    rows = [
        [f"{title}: {model}", *(percent(part[key]) for part in parts(metrics))]
        for key, title in (("precision", "precision"), ("recall", "recall"), ("iou", "IoU"))
        for model, metrics in results.items()
    ]
    return page.section("Classes", "In percent.", page.table(["", *names], rows))


def render_comparison(results: Mapping[str, Metrics], rows: list[Row], blocks: int) -> bytes:
    protocol = next(iter(results.values()))["protocol"]
    intro = (
        f"95% intervals from {RESAMPLES} paired resamples of {blocks} blocks of neighbouring "
        "frames. They cover the choice of frames, and not the seed of training."
    )
    models = [
        [name, m["protocol"]["method"], m["protocol"]["engine"]] for name, m in results.items()
    ]
    parts = [
        page.table([], models, text=True),
        page.section("Scores", intro, page.table(HEADER, map(as_text, rows))),
        *_curves(results),
        *([_by_class(results)] if all(m["confusion"] for m in results.values()) else []),
    ]
    return page.document(f"Comparison on {protocol['data']} {protocol['split']}", parts)
