"""`inspect`: show how a data set is read, and list its faults."""

import contextlib
import json
from typing import Any

import numpy as np

from streetseg_jax.data.audit import audit
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.data.rendering import truth_overlay
from streetseg_jax.data.sources import DataArgument, open_data
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.report import page
from streetseg_jax.files import OutputFolder, PathLike
from streetseg_jax.progress import text_table


def _samples(dataset: Dataset) -> list[page.Html]:
    sections = []
    for name, split in dataset.splits.items():
        pictures = []
        for entry in split[:: -(-len(split) // 6)]:
            with contextlib.suppress(UserError):  # it is among the faults
                example = entry.load()
                both = np.hstack([example.image, truth_overlay(example, dataset.labels)])
                scale = min(1, 960 / max(both.shape))
                small = resize_image(both, *(max(1, round(n * scale)) for n in both.shape[:2]))
                pictures.append(page.picture(small, entry.name))
        sections.append(
            page.section(
                f"Samples of {name}", "", page.legend(dataset.labels), page.grid(pictures, 440)
            )
        )
    return sections


def inspect(
    data: DataArgument, out: PathLike | None = None, as_json: bool = False
) -> dict[str, Any]:
    """Print and return the findings. If the data cannot be used, all faults are raised together."""
    folder = OutputFolder(out) if out else None
    if folder:
        folder.reserve(["inspect.html"])
    dataset = open_data(data)
    found, labels = audit(dataset), dataset.labels
    result = {
        "name": dataset.name,
        "kind": dataset.kind,
        "reasons": list(dataset.reasons),
        "classes": list(labels.names),
        "protected": labels.protected_names,
        "splits": found.splits,
        "unlabelled": found.unlabelled,
        "shares": {name: shares.tolist() for name, shares in found.shares.items()},
        "boxes": {name: counts.tolist() for name, counts in found.boxes.items()},
        "unread": list(map(str, dataset.unread)),
        "faults": found.faults,
        "remarks": found.remarks,
    }
    sizes = [f"{width}x{height}" for height, width in found.sizes]
    facts = [
        *dataset.reasons,
        "Labelled pairs: "
        + (", ".join(f"{n} {name}" for name, n in found.splits.items()) or "none"),
        *(f"Without labels: {n} in {name}" for name, n in found.unlabelled.items()),
        "Sizes: "
        + (", ".join(sizes) if len(sizes) < 5 else f"{len(sizes)}, {sizes[0]} to {sizes[-1]}"),
        "Protected: " + (", ".join(labels.protected_names) or "no class"),
    ]
    header = ["id", "class", *(f"{name}, %" for name in found.shares)]
    rows = [
        [i, name, *(f"{100 * s[i]:.2f}" for s in found.shares.values())]
        for i, name in enumerate(labels.names)
    ]
    rows.append(
        [255, "(void)", *(f"{max(0, 100 - 100 * s.sum()):.2f}" for s in found.shares.values())]
    )
    if dataset.boxes_only:
        header, rows = header[:2], [row[:2] for row in rows[:-1]]
    for name, counts in found.boxes.items():
        header.append(f"{name}, boxes")
        rows = [[*row, counts[i] if i < len(counts) else ""] for i, row in enumerate(rows)]
    last = "For a page with sample overlays, add --out DIR."
    if folder:
        notes = [page.tag("p", line, class_="note") for line in found.faults + found.remarks]
        parts = [
            *(page.tag("p", line) for line in facts),
            *notes,
            page.table(header, rows),
            *_samples(dataset),
        ]
        last = f"Report: {folder.write('inspect.html', page.document(dataset.name, parts))}"
    lines = [*facts, "", text_table(header, rows), "", *found.remarks, last]
    print(json.dumps(result) if as_json else "\n".join(lines), flush=True)
    if found.faults:
        raise UserError(
            f"{dataset.name} has {len(found.faults)} fault(s):\n" + "\n".join(found.faults)
        )
    return result
