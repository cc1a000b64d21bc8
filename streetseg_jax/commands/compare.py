"""`compare`: several models on one split, with paired confidence intervals."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from streetseg_jax.commands.evaluate import data_for, measure
from streetseg_jax.data.survey import digests_of
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation import bootstrap, comparison
from streetseg_jax.files import OutputFolder, PathLike, csv_bytes, json_bytes
from streetseg_jax.methods.loading import load_model
from streetseg_jax.methods.options import Options
from streetseg_jax.progress import text_table


def compare(
    models: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    split: str | None = None,
    options: Options | None = None,
) -> list[dict[str, Any]]:
    """Write compare.html, compare.csv and each model's metrics, and return the CSV's rows."""
    paths = {str(path): path for path in models}
    if len(paths) < 2:
        raise UserError("Give two or more different models to compare.")
    folder = OutputFolder(out)
    folder.reserve(["compare.html", "compare.csv", "compare.json"])
    loaded = {name: load_model(path, options) for name, path in paths.items()}
    first_name, first = next(iter(loaded.items()))
    dataset = data_for(first, data)
    split = split or dataset.scored_split()
    entries = dataset.split(split)
    digests = set(digests_of(entries))
    for name, model in loaded.items():
        if model.class_names != first.class_names:
            raise UserError(
                f"Scores over different classes cannot be compared. {first_name} has "
                f"{', '.join(first.class_names)}; {name} has {', '.join(model.class_names)}."
            )
        if model.labels.protected != first.labels.protected:
            raise UserError(
                f"{first_name} and {name} protect different classes. Choose with --protect."
            )
        if seen := len(digests.intersection(model.card.trained_on)):
            raise UserError(
                f"{name} was trained on {seen} frames of {split}. Choose another --split."
            )
    blocks, results, scores = bootstrap.blocks_of([entry.name for entry in entries]), {}, {}
    if not blocks.max():
        raise UserError(f"{dataset.name} {split} has one frame, which gives no interval.")
    for name in paths:
        model = loaded.pop(name)
        model.labels = dataclasses.replace(model.labels, groups=first.labels.groups)
        results[name], tally = measure(model, name, dataset, split)
        scores[name] = bootstrap.resampled_scores(tally, model.labels, blocks)
    rows = comparison.difference_rows(scores)
    folder.write("compare.json", json_bytes(results))
    folder.write("compare.csv", csv_bytes([list(rows[0]), *(list(row.values()) for row in rows)]))
    report = folder.write(
        "compare.html", comparison.render_comparison(results, rows, blocks.max() + 1)
    )
    print(f"{text_table(comparison.HEADER, map(comparison.as_text, rows))}\nReport: {report}")
    return rows
