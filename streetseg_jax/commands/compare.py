"""`compare`: several models on one split, with paired confidence intervals."""

from collections.abc import Sequence
from typing import Any

from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.sources import DataArgument
from streetseg_jax.data.survey import digests_of
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation import bootstrap
from streetseg_jax.evaluation.report import comparison
from streetseg_jax.evaluation.scoring import mapping_for
from streetseg_jax.files import OutputFolder, PathLike, csv_bytes, json_bytes
from streetseg_jax.inference.options import Options
from streetseg_jax.loading import read_trusted
from streetseg_jax.measuring import data_for, default_split, measure, predictor_for
from streetseg_jax.progress import text_table


def compare(
    models: Sequence[PathLike],
    data: DataArgument,
    out: PathLike,
    split: str | None = None,
    options: Options | None = None,
) -> list[dict[str, Any]]:
    """Write compare.html, compare.csv and each model's metrics, and return the CSV's rows."""
    names, options = list(dict.fromkeys(map(str, models))), options or Options()
    if len(names) < 2:
        raise UserError("Give two or more different models to compare.")
    folder = OutputFolder(out)
    folder.reserve(["compare.html", "compare.csv", "compare.json"])
    stored = [read_trusted(name, options) for name in names]
    dataset = data_for(stored[0].card, data)
    split = split or default_split(dataset, *(model.card for model in stored))
    entries = dataset.split(split)
    digests = set(digests_of(entries))
    for name, model in zip(names, stored, strict=True):
        if seen := len(digests.intersection(model.card.trained_on)):
            raise UserError(
                f"{name} was trained on {seen} frames of {split}. Choose another --split."
            )
    loaded = [predictor_for(model, options, dataset) for model in stored]
    own = [mapping_for(model, dataset) for model in loaded]
    mappings = [mapping.check(dataset.boxes_only) for mapping in ClassMapping.shared(own)]
    for name, mapping in zip(names, own, strict=True):
        if any((i in mapping.people) != (i in own[0].people) for i in mappings[0].data_scored):
            raise UserError(
                f"{names[0]} and {name} protect different classes. Choose with --protect."
            )
    blocks, results, scores = bootstrap.blocks_of([entry.name for entry in entries]), {}, {}
    if not blocks.max():
        raise UserError(f"{dataset.name} {split} has one frame, which gives no interval.")
    for name, mapping in zip(names, mappings, strict=True):
        results[name], tally = measure(loaded.pop(0), name, dataset, split, mapping)
        scores[name] = bootstrap.resampled_scores(tally, mapping.labels, blocks)
    rows = comparison.difference_rows(scores)
    folder.write("compare.json", json_bytes(results))
    folder.write("compare.csv", csv_bytes([list(rows[0]), *(list(row.values()) for row in rows)]))
    report = folder.write(
        "compare.html", comparison.render_comparison(results, rows, blocks.max() + 1)
    )
    print(f"{text_table(comparison.HEADER, map(comparison.as_text, rows))}\nReport: {report}")
    return rows
