"""The points at which the curves in a metrics.json cross 10, 5 and 2% of people missed."""

import json
import sys
from pathlib import Path
from typing import Any

from streetseg_jax.progress import text_table


def at_miss_rate(curve: list[dict[str, Any]], miss_rate: float) -> dict[str, float] | None:
    """A curve's values where it crosses a miss rate, interpolated; None if it never does."""
    for before, after in zip(curve, curve[1:], strict=False):
        if before["miss_rate"] > miss_rate >= after["miss_rate"]:
            share = (before["miss_rate"] - miss_rate) / (before["miss_rate"] - after["miss_rate"])
            return {k: (1 - share) * (before[k] or 0) + share * (after[k] or 0) for k in before}
    return None


def main() -> None:
    curves, rows = json.loads(Path(sys.argv[1]).read_text())["protected"]["curves"], []
    for rate in (0.1, 0.05, 0.02):
        for name, curve in curves.items():
            if point := at_miss_rate(curve, rate):
                shares = (f"{100 * point[key]:.1f}" for key in ("precision", "mean_iou"))
                rows.append(
                    [f"{rate:.0%}", name, f"{point['false_alarms_per_frame']:.2f}", *shares]
                )
    print(text_table(["missed", "rule", "false alarms a frame", "precision", "mIoU"], rows))


if __name__ == "__main__":
    main()
