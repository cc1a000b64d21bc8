"""Label images from any tool: which belongs to which frame, and what their values mean."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, RawMask, read_mask
from streetseg_jax.data.dataset import Dataset, Entry, Split
from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.classes import from_table, merged_if_camvid
from streetseg_jax.data.formats.codes import scan
from streetseg_jax.data.formats.description import Description
from streetseg_jax.data.formats.pairing import File
from streetseg_jax.data.formats.reading import Folder
from streetseg_jax.data.formats.table_files import find_table
from streetseg_jax.data.formats.tables import CLASSES_FILE, read_class_table
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.tree import walk
from streetseg_jax.errors import UserError
from streetseg_jax.files import LEDGER
from streetseg_jax.threads import ahead

_ADVICE = f"Put a {CLASSES_FILE} with the columns id and name among them."


class Predictions:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise UserError(
                f"There is no folder {root}. Give --predictions a folder of label PNGs."
            )
        listing = walk(root)
        listing.files += listing.outputs
        self._folder, self._index = (
            Folder(root, Description(), listing),
            collections.defaultdict[object, list[File]](list),
        )
        top = root / "labels" if (root / "labels").is_dir() else root
        for path in (p for p in self._folder.pictures if p.is_relative_to(top)):
            file = File.of(path, self._folder.parts(path))
            if not file.is_jpeg:
                self._index[file.frame].append(file)
                self._index[file.frame, path.parent.name].append(file)

    def has(self, entry: Entry) -> bool:
        return File.of(Path(f"{entry.name}.png"), ()).frame in self._index

    def path_of(self, entry: Entry) -> Path:
        """By the frame's name. Where names repeat, the enclosing folders decide."""
        wanted = File.of(Path(f"{entry.name}.png"), ())
        own = {*entry.name.split("/")[:-1], *(entry.image.parent.parts if entry.image else ())}
        if not self.has(entry):
            raise UserError(
                f"{self._folder.root} has no prediction {wanted.path.name}. Every frame of the "
                "split needs one."
            )

        def rank(file: File) -> tuple[int, ...]:
            said = file.marks.union(*map(words.words_of, file.folders))
            is_copy = said & (words.OTHER | words.INSTANCES | words.SECOND | {"labeltrainids"})
            same_stem = file.path.stem == (entry.image or wanted.path).stem
            return (
                -len(own & {*file.folders}),
                bool(is_copy),
                file.path == entry.image,
                not same_stem,
            )

        near = self._index.get((wanted.frame, wanted.path.parent.name))
        best, *others = sorted(near or self._index[wanted.frame], key=rank)
        if others and rank(best) == rank(others[0]):
            raise UserError(
                f"Both {best.path} and {others[0].path} could be the prediction of {entry.name}."
            )
        return best.path

    def meaning(
        self, paths: Sequence[Path], split: Split, dataset: Dataset
    ) -> tuple[LabelSpace, MaskCodec]:
        """Their own class table's if they have one. Otherwise they are in the data's classes."""
        homes = (p for p in self._folder.root.absolute().parents if (p / LEDGER).exists())
        beside = [
            p / CLASSES_FILE
            for p in homes
            if self._folder.root.absolute().is_relative_to(p / "labels")
        ]
        table = find_table(self._folder, paths)[0]
        table = table or next(((p, read_class_table(p)) for p in beside if p.is_file()), None)
        if table is None:
            return dataset.labels, _infer_codec(paths, split, dataset)
        found = merged_if_camvid(from_table(table[1], paths, str(table[0]), None))
        return found.labels, found.codec


def _candidates(dataset: Dataset) -> list[MaskCodec]:
    """The ways to store the data's classes: as its masks do, as class ids, and as colours."""
    ids = MaskCodec.of(dataset.labels)
    colours = dict(known.CAMVID_CODEC.by_colour if dataset.labels == known.CAMVID else {})
    voids: dict[int, int] = {}
    for codec in dataset.codecs:
        colours |= codec.by_colour
        voids |= {value: VOID for value, index in codec.by_value.items() if index == VOID}
    colours = {**ids.by_colour, **colours}
    stored = [dataclasses.replace(c, by_colour=colours, stray_share=0.01) for c in dataset.codecs]
    ids = dataclasses.replace(ids, by_value=voids | {**ids.by_value}, by_colour=colours)
    return [*stored, ids, *(MaskCodec(codec.by_value) for codec in (*stored, ids))]


def _lookups(mask: RawMask, path: Path, codecs: Sequence[MaskCodec]) -> list[object]:
    found: list[object] = []
    for codec in codecs:
        try:
            found.append(tuple(codec.lookup(mask, path)))
        except UserError as error:
            found.append(error)
    return found


def _infer_codec(paths: Sequence[Path], split: Split, dataset: Dataset) -> MaskCodec:
    """The one reading that explains every file. Of several, the truth must rule out the others."""
    codecs = _candidates(dataset)
    columns = list(zip(*ahead(lambda p: _lookups(read_mask(p), p, codecs), paths), strict=True))
    alive: dict[tuple[object, ...], MaskCodec] = {}
    for codec, column in zip(codecs, columns, strict=True):
        if not any(isinstance(lookup, UserError) for lookup in column):
            alive.setdefault(column, codec)
    if not alive:
        raise UserError(f"{next(e for e in columns[0] if isinstance(e, UserError))} {_ADVICE}")
    codes = scan(paths)
    if codes.palettes_differ:  # their indices mean nothing
        by_colour = {c: k for c, k in alive.items() if codes.colours <= k.by_colour.keys()}
        if not (alive := by_colour):
            raise UserError(
                f"The palettes of the predictions differ, and are not the data's. {_ADVICE}"
            )
    if dataset.kind == "cityscapes" and max((codes.values or {0}) - {VOID}, default=0) <= 19:
        alive = {c: k for c, k in alive.items() if k.by_value.get(0) != VOID} or alive  # train ids
    if len(alive) == 1:
        return next(iter(alive.values()))
    disputed = [i for i in range(len(paths)) if len({column[i] for column in alive}) > 1]
    right = np.zeros(len(alive))
    for index in disputed[:: -(-len(disputed) // 16)]:
        truth, mask = split[index].load().label, read_mask(paths[index])
        readings = np.stack([codec.decode(mask, paths[index]) for codec in alive.values()])
        if truth.shape == mask.codes.shape:
            right += (readings == truth)[:, (readings != readings[0]).any(0)].sum(1)
    second, best = np.sort(right)[-2:]
    if best <= 3 * second:
        raise UserError(
            f"The values in {paths[disputed[0]]} could be class ids, or stored as {dataset.name} "
            f"stores its own masks, and these differ. {_ADVICE}"
        )
    return list(alive.values())[right.argmax()]
