"""The two files of an evaluation."""

from collections.abc import Sequence
from typing import Any

from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.evaluation.metrics import headline
from streetseg_jax.evaluation.report.page import Html
from streetseg_jax.evaluation.report.single import render_report
from streetseg_jax.evaluation.tally import Tally
from streetseg_jax.files import OutputFolder, PathLike, json_bytes


class ResultFolder:
    """Make it before scoring, so that a folder that cannot be used is refused at once."""

    def __init__(self, path: PathLike) -> None:
        self._folder = OutputFolder(path)
        self._folder.reserve(["metrics.json", "report.html"])

    def publish(
        self, metrics: dict[str, Any], labels: LabelSpace, tally: Tally, extras: Sequence[Html] = ()
    ) -> None:
        self._folder.write("metrics.json", json_bytes(metrics))
        path = self._folder.write(
            "report.html", render_report(metrics, labels, tally.gallery, extras)
        )
        print(f"{headline(metrics)}\nReport: {path}", flush=True)
