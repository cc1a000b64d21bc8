"""`score`: score label images from any tool."""

import collections
from pathlib import Path
from typing import Any

from streetseg_jax.data import known
from streetseg_jax.data.dataset import Dataset, FilePair, Split
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.masks import MaskCodec, RawMask, pack, read_mask
from streetseg_jax.data.pairing import strip_suffix
from streetseg_jax.data.sources import open_data
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.metrics import summarize
from streetseg_jax.evaluation.output import ResultFolder
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.files import PathLike
from streetseg_jax.threads import ahead


def _find_predictions(folder: Path, split: Split) -> list[Path]:
    """Each frame's file, by stem. Where stems repeat, the enclosing folders decide."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give --predictions a folder of label PNGs.")
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    index = collections.defaultdict(list)
    for path in sorted(folder.rglob("[!.]*.[pP][nN][gG]")):
        base = strip_suffix(path.stem.removesuffix("_pred"))[0]
        for stem in {path.stem, base}:
            index[stem].append(path)
    found = []
    for entry in split:
        own = entry.image.parent.parts if isinstance(entry, FilePair) else ()
        *folders, stem = entry.name.split("/")
        candidates = index.get(stem)
        if not candidates:
            raise UserError(
                f"{folder} has no prediction {stem}.png. Every frame of the split needs one."
            )
        shared = [len({*own, *folders} & set(p.relative_to(folder).parts)) for p in candidates]
        best = [path for path, n in zip(candidates, shared, strict=True) if n == max(shared)]
        if len(best) > 1:
            raise UserError(
                f"Both {best[0]} and {best[1]} could be the prediction of {entry.name}."
            )
        found.append(best[0])
    return found


def _codec(dataset: Dataset, paths: list[Path]) -> MaskCodec:
    """Values are class ids, or Cityscapes' label ids if any is above 18; colours are the data's."""
    first = next(iter(dataset.splits.values()))[0]
    own = first.codec if isinstance(first, FilePair) else MaskCodec()
    colours = {int(pack(colour)): i for i, colour in enumerate(dataset.labels.colours)}
    if dataset.labels.colours == known.CAMVID.colours:
        colours = {**known.CAMVID_COLOUR_CODEC.by_colour, **colours}
    ids = {i: i for i in range(len(dataset.labels))}
    voids = {value: VOID for value, target in own.by_value.items() if target == VOID}

    def above_train_ids(mask: RawMask) -> bool:
        return mask.values is not None and any(18 < v < VOID for v in mask.values[mask.used])

    if dataset.kind == "cityscapes" and any(map(above_train_ids, ahead(read_mask, paths))):
        return known.CITYSCAPES_ID_CODEC
    return MaskCodec({VOID: VOID} | voids | ids, {**colours, **own.by_colour})


def score(
    predictions: PathLike, data: PathLike, split: str | None = None, out: PathLike | None = None
) -> dict[str, Any]:
    """Write metrics.json and report.html, and return the metrics."""
    dataset = open_data(data).for_training()
    split = split or dataset.scored_split()
    entries = dataset.split(split)
    paths = _find_predictions(Path(predictions), entries)
    results, codec = (
        ResultFolder(out or Path("runs", f"score-{dataset.name}-{split}")),
        _codec(dataset, paths),
    )

    def count(index: int) -> Tally:
        example, mask = entries[index].load(), read_mask(paths[index])
        by_index = mask.values is not None and len(mask.values) == 256  # palettes are only for show
        prediction = (MaskCodec(codec.by_value) if by_index else codec).decode(mask, paths[index])
        if prediction.shape != example.label.shape:
            raise UserError(
                f"{paths[index]} is {prediction.shape[1]}x{prediction.shape[0]} but the frame is "
                f"{example.label.shape[1]}x{example.label.shape[0]}. Predict at the frame's size."
            )
        return tally_frame(index, example, prediction, dataset.labels)

    tally = Tally.total(ahead(count, range(len(entries))), len(entries))
    protocol = {
        "model": str(predictions),
        "data": dataset.name,
        "split": split,
        "labels": dataset.reasons,
    }
    metrics = summarize(tally, dataset.labels, protocol, dataset.kind)
    results.publish(metrics, dataset.labels, tally)
    return metrics
