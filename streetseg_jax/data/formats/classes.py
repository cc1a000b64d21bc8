"""The classes of a set of masks: from a table, else from what the files prove, else numbered."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, pack, unpack
from streetseg_jax.data.formats.codes import Codes, scan
from streetseg_jax.data.formats.tables import ClassRow
from streetseg_jax.data.labels import VOID, LabelSpace, canonical, is_void, plain
from streetseg_jax.errors import UserError

_VOC_BORDER = int(pack((224, 224, 192)))


@dataclasses.dataclass(frozen=True)
class Classes:
    kind: str
    reason: str
    labels: LabelSpace
    codec: MaskCodec


def from_rows(rows: Sequence[ClassRow], reason: str, first_value: int = 0) -> Classes:
    """Rows with one name are one class, and names such as `void` are none."""
    names = list(dict.fromkeys(row.name for row in rows if not is_void(row.name)))
    ids = {name: i for i, name in enumerate(names)}
    values, palette, owners = {VOID: VOID, 65535: VOID}, {}, dict[int, set[int]]()
    for place, row in enumerate(rows, first_value):
        value = place if row.value is None else row.value
        values[value] = ids.get(row.name, VOID)
        if row.colour:
            palette[value] = int(pack(row.colour))
            owners.setdefault(palette[value], set()).add(values[value])
    # A colour that two classes share stands for neither.
    colours = {colour: min(own) for colour, own in owners.items() if len(own) == 1}
    shown = {row.name: row.colour for row in reversed(rows) if row.colour}
    labels = LabelSpace.from_names(names, [shown[name] for name in names] if shown else None)
    codec = MaskCodec(values, {_VOC_BORDER: VOID} | colours if shown else {}, palette=palette)
    return Classes("other", reason, labels, codec)


def named(name: str, why: str) -> Classes:
    """One of the known tables."""
    if name == "camvid":
        reason = f"CamVid: {why}. Colours are merged to 11 classes; of SegNet's values, 11 is void."
        return Classes(name, reason, known.CAMVID, known.CAMVID_CODEC)
    if name == "cityscapes":
        return Classes(name, f"Cityscapes: {why}.", known.CITYSCAPES, known.CITYSCAPES_CODEC)
    colours = map(unpack, known.voc_colours(len(known.VOC_NAMES)))
    rows = [ClassRow(n, None, c) for n, c in zip(known.VOC_NAMES, colours, strict=True)]
    return from_rows(rows, f"Pascal VOC's 21 classes: {why}.")


def _from_names(
    rows: Sequence[ClassRow], masks: Sequence[Path], source: str, first_value: int | None
) -> Classes:
    """A plain list names the values 0, 1, 2 ..., so a title or a missing line would shift all."""
    reason = f"Classes from {source}: its names stand for the values from {first_value or 0} up."
    values = scan(masks).values if first_value is None else None
    if values == {0, 255} and len(rows) == 2:
        return from_rows([ClassRow(rows[0].name, 0), ClassRow(rows[1].name, 255)], reason)
    found = sorted((values or set()) - {VOID, 65535})
    starts_blank = is_void(rows[0].name) or canonical(rows[0].name) == "background"
    if found and (found[-1] == len(rows) or (found[0] > 0 and not starts_blank)):
        raise UserError(
            f"{source} lists {len(rows)} names, and the masks use values from {found[0]} to "
            f"{found[-1]}, so the values seem to start at 1. Say so in streetseg.toml with "
            f"first_value = 1{' and void = [0]' * (found[0] == 0)}, or else give first_value = 0."
        )
    if (
        found[1:]
        and found == list(range(len(rows) - 1))
        and not starts_blank
        and ".toml" not in source
    ):
        raise UserError(
            f"{source} has {len(rows)} lines, and the masks use the values 0 to {found[-1]}. "
            f"Either '{rows[0].name}' is a title or '{rows[-1].name}' never occurs. Remove the "
            "title, or say in streetseg.toml that there is none: first_value = 0."
        )
    return from_rows(rows, reason, first_value or 0)


def from_table(
    rows: Sequence[ClassRow], masks: Sequence[Path], source: str, first_value: int | None
) -> Classes:
    if rows[0].value is None and rows[0].colour is None:
        return _from_names(rows, masks, source, first_value)
    return from_rows(rows, f"Classes from {source}.", first_value or 0)


def merged_if_camvid(classes: Classes) -> Classes:
    original = {plain(name): i for name, i in known.CAMVID_ORIGINAL_NAMES.items()}
    if set(map(plain, classes.labels.names)) != set(original):
        return classes
    table = np.full(256, VOID, np.uint8)
    table[: len(classes.labels)] = [original[plain(name)] for name in classes.labels.names]
    codec = dataclasses.replace(
        classes.codec.then(table), stray_share=known.CAMVID_CODEC.stray_share
    )
    reason = f"CamVid: {classes.reason} Its 32 are merged to 11 by the inclusive table."
    return Classes("camvid", reason, known.CAMVID, codec)


def from_codes(codes: Codes, example: Path) -> Classes:
    """With no class table: the known classes that the masks prove, else one for each code."""
    for name, proves in (
        ("cityscapes", codes.prove_cityscapes_colours),
        ("camvid", codes.prove_camvid_colours),
    ):
        if proves():
            found = named(name, "the masks hold its colours")
            return dataclasses.replace(found, codec=MaskCodec(by_colour=found.codec.by_colour))
    if codes.prove_cityscapes_ids():
        return named("cityscapes", "the masks hold its label ids")
    codes.refuse_smoothed(example)
    values = codes.values
    if values is None or any(
        c and c == (v or 0) << 16 for v, c in codes.pixels.keys() - codes.in_palettes
    ):
        rows = [
            ClassRow(f"#{c:06x}", None, unpack(c)) for c in sorted(codes.colours - {_VOC_BORDER})
        ]
        found = from_rows(rows, "No class table: each colour in the masks is a class.")
        return dataclasses.replace(found, codec=MaskCodec(by_colour=found.codec.by_colour))
    kept = values if values in ({0, 255}, {0, 65535}) else values - {VOID, 65535}
    rows = [ClassRow(str(value), value) for value in sorted(kept)]
    return from_rows(rows, "No class table: each value in the masks is a class.")
