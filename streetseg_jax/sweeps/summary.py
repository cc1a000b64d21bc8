"""A sweep's results, ranked on val, with the mean and spread over seeds."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from streetseg_jax.evaluation.report import charts, page
from streetseg_jax.sweeps.trials import Trial

Row = dict[str, Any]
_SCORES = "mIoU", "mean class", "per pixel", "missed", "false alarms"
HEADER = ["rank", "settings", "runs", *_SCORES]


def _scores(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    people = metrics["protected"] or {}
    shares = (
        metrics["mean_iou"],
        metrics["mean_class_accuracy"],
        metrics["pixel_accuracy"],
        people.get("miss_rate"),
    )
    values = [*(share and 100 * share for share in shares), people.get("false_alarms_per_frame")]
    return dict(zip(_SCORES, values, strict=True))


def rank(trials: Sequence[Trial], results: Mapping[int, Mapping[str, Any]]) -> list[Row]:
    """One row for the finished trials that differ only in their seed, best mIoU first."""
    groups = collections.defaultdict(list)
    for trial in trials:
        if trial.index in results:
            groups[trial.describe(with_seed=False)].append(_scores(results[trial.index]))
    rows = []
    for settings, runs in groups.items():
        row: Row = {"settings": settings, "runs": len(runs)}
        for name in _SCORES:
            values = [value for run in runs if (value := run[name]) is not None]
            row[name] = statistics.mean(values) if values else None
            row[f"{name} deviation"] = statistics.stdev(values) if values[1:] else None
        rows.append(row)
    return [
        {"rank": place} | row for place, row in enumerate(sorted(rows, key=lambda r: -r["mIoU"]), 1)
    ]


def as_text(row: Row) -> list[Any]:
    def cell(name: str) -> str:
        mean, deviation = row[name], row[f"{name} deviation"]
        return (
            "n/a"
            if mean is None
            else f"{mean:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")
        )

    return [row["rank"], row["settings"], row["runs"], *map(cell, _SCORES)]


def render_summary(name: str, rows: Sequence[Row], states: Sequence[Sequence[Any]]) -> bytes:
    chart = charts.bar_chart(
        [f"rank {r['rank']}" for r in rows], {"": [r["mIoU"] for r in rows]}, "mIoU"
    )
    intro = "Scores on val, as the mean ± the standard deviation over seeds."
    parts = [
        page.section(
            "Ranking", intro, page.table(HEADER, map(as_text, rows)), page.grid([chart], 420)
        ),
        page.section("Trials", "", page.table(["run directory", "state"], states, text=True)),
    ]
    return page.document(f"Sweep {name}", parts)
