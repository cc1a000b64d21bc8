"""`adapt`: from unlabelled footage to a fast model for that camera."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from streetseg_jax import runs
from streetseg_jax.config import differences, load_config
from streetseg_jax.data.footage import find_footage
from streetseg_jax.files import OutputFolder, PathLike, json_bytes
from streetseg_jax.inference.options import Options
from streetseg_jax.loading import load_model, make_predictor
from streetseg_jax.progress import text_table
from streetseg_jax.runtime import keep_freed_memory
from streetseg_jax.storage.card import Start
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.teaching import agreement
from streetseg_jax.teaching.adaptation import FrameStore
from streetseg_jax.teaching.sets import Teacher
from streetseg_jax.training.resuming import refuse_changes

_LABELLING = 0.35  # of the budget, at most, for reading the footage and for the teacher
_OVERHEAD = 40  # seconds kept for compiling and for the report


def adapt(
    footage: Sequence[PathLike],
    workdir: PathLike,
    minutes: float,
    model: PathLike | None = "bundled",
    teacher: PathLike | None = "accurate",
    overrides: Mapping[str, object] | None = None,
    trust: bool = False,
) -> Path:
    """Train a copy of `model` on the teacher's labels, and return the run directory."""
    keep_freed_memory()
    began, found = time.perf_counter(), find_footage(footage)
    run, store, options = RunDirectory(workdir), FrameStore(Path(workdir)), Options(trust=trust)
    model, teacher = str(model or "bundled"), str(teacher or "accurate")
    asked = {"footage": sorted(item.digest() for item in found.inputs), "minutes": minutes}
    asked |= {"model": model, "teacher": teacher}
    if selection := store.selection():
        changes = differences(selection.asked, asked)
        refuse_changes(run, [line.partition(":")[0] + " changed" for line in changes])
    before = load_model(model, options)
    config = load_config("sfn:adapt", {"data.height": before.card.plan.height, **(overrides or {})})
    start = Start(
        selection.training_minutes if selection else minutes, model, teacher, config.request
    )
    settings, labeller = (
        runs.settle(run, config, start, trust),
        Teacher(load_model(teacher, options)),
    )
    if selection is None:
        with run.locked():
            selection = store.select(
                found, labeller, settings.data.height, 60 * _LABELLING * minutes
            )
            left = max(minutes - (time.perf_counter() - began + _OVERHEAD) / 60, minutes / 5)
            selection = dataclasses.replace(selection, asked=asked, training_minutes=round(left, 3))
            store.save(selection)
    if not run.exists():  # the new model starts at the operating point of the old
        point = dataclasses.replace(
            settings.predict, bias=before.bias, spread=before.options.scoring().spread
        )
        settings = dataclasses.replace(settings, predict=point)
    dataset = store.dataset(labeller, selection)
    start = dataclasses.replace(start, minutes=selection.training_minutes)
    models = {
        "before": before,
        "after": make_predictor(runs.train_run(run, settings, start, lambda: [dataset])),
    }
    scores = {name: agreement.agreement(own, dataset) for name, own in models.items()}
    folder, names = (
        OutputFolder(run.path / "eval"),
        [selection.names[file] for file in selection.val],
    )
    folder.write("agreement.json", json_bytes(scores))
    report = folder.write("report.html", agreement.render_agreement(models, scores, dataset, names))
    print(
        text_table(agreement.HEADER, agreement.as_rows(scores)),
        agreement.NOTE,
        f"Engines: {', '.join(f'{own.engine} {name}' for name, own in models.items())}",
        f"Report: {report}",
        sep="\n",
    )
    found.report()
    return run.path
