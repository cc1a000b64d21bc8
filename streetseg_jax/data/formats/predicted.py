"""A folder that `predict` wrote. Its ledger says which photo each label image belongs to."""

import functools
from pathlib import Path

from streetseg_jax.data.footage import Input
from streetseg_jax.data.formats.classes import from_rows
from streetseg_jax.data.formats.masks import load_pair
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.formats.tables import CLASSES_FILE, read_class_table
from streetseg_jax.data.splits import natural_key
from streetseg_jax.errors import UserError, listed


def read_predicted(folder: Folder) -> Reading | None:
    outputs = [o for o in folder.listing.output_folders if (o.root / CLASSES_FILE).is_file()]
    found = {
        out: [
            (name, Path(note["source"]))
            for name, note in out.notes.items()
            if name.startswith("labels/") and note.get("kind") == "photo"
        ]
        for out in outputs
    }
    found = {out: pairs for out, pairs in found.items() if pairs}
    if not found:
        return None
    if len(found) > 1:
        raise UserError(f"{folder.root} holds several outputs of predict. Give --data one of them.")
    ((out, pairs),) = found.items()
    table = out.root / CLASSES_FILE
    classes = from_rows(
        read_class_table(table), f"Model-labelled by predict; classes from {table}."
    )
    reading = Reading(
        "predict", classes.labels, [], [classes.reason], {table}, codecs=[classes.codec]
    )
    absent = []
    for name, source in sorted(pairs, key=lambda pair: natural_key(pair[0])):
        frame = name.removeprefix("labels/").removesuffix(".png")
        photo = source if source.is_file() else folder.find_photo(str(source), table) or source
        if (
            Input(frame, photo, False).digest() == out.notes[name]["digest"]
            and (out.root / name).is_file()
        ):
            load = functools.partial(
                load_pair, frame, photo, out.root / name, classes.codec, orientation="upright"
            )
            reading.items.append(Item(frame, photo, load))
        else:
            absent.append(source)
    if not reading.items:
        raise UserError(
            f"The photos that {out.root} labels are gone or changed: {listed(absent)} "
            "Copy them into it."
        )
    if absent:
        reading.remarks.append(f"{len(absent)} photo(s) are gone or changed: {listed(absent)}")
    return reading
