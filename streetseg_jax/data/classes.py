"""Work out a folder's classes: from a known data set, a class table or the masks themselves."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from streetseg_jax.data import known
from streetseg_jax.data.description import Description
from streetseg_jax.data.labels import MAX_CLASSES, VOID, LabelSpace, plain
from streetseg_jax.data.masks import MaskCodec, pack, read_mask, unpack
from streetseg_jax.data.pairing import Match
from streetseg_jax.data.tables import TABLE_NAME, ClassRow, read_class_table
from streetseg_jax.errors import UserError
from streetseg_jax.threads import ahead

_VOID_NAMES = ("void", "unlabeled", "unlabelled", "ignore", "ignored")
_VOC_BORDER = int(pack((224, 224, 192)))
_VOC = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
motorbike person pottedplant sheep sofa train tvmonitor"""


@dataclasses.dataclass(frozen=True)
class Classes:
    kind: str
    reason: str
    labels: LabelSpace
    codec: MaskCodec


def _from_rows(rows: Sequence[ClassRow], reason: str) -> Classes:
    """Rows with one name are one class, and names such as `void` are none."""
    names = list(dict.fromkeys(row.name for row in rows if plain(row.name) not in _VOID_NAMES))
    ids = {name: i for i, name in enumerate(names)}
    values = {
        place if row.value is None else row.value: ids.get(row.name, VOID)
        for place, row in enumerate(rows)
    }
    colours = {int(pack(row.colour)): ids.get(row.name, VOID) for row in rows if row.colour}
    shown = {row.name: row.colour for row in reversed(rows) if row.colour}
    labels = LabelSpace.from_names(names, [shown[name] for name in names] if shown else None)
    by_colour = {_VOC_BORDER: VOID} | colours if colours else {}
    return Classes(
        "other", reason, labels, MaskCodec({VOID: VOID, 65535: VOID} | values, by_colour)
    )


def codes_of(path: Path) -> set[tuple[int | None, int | None]]:
    """A mask's (value, colour) pairs. An unreadable one is reported when it is used."""
    try:
        mask = read_mask(path)
    except UserError:
        return set()
    if len(mask.used) > MAX_CLASSES + 1:
        raise UserError(
            f"{path} has {len(mask.used)} distinct values, and the limit is {MAX_CLASSES} classes. "
            "Was it resized smoothly or saved with loss?"
        )
    values, colours = (
        [None] * len(mask.used) if keys is None else keys[mask.used].tolist()
        for keys in (mask.values, mask.colours)
    )
    return set(zip(values, colours, strict=True))


def _scan(matches: Sequence[Match]) -> set[tuple[int | None, int | None]]:
    codes = set().union(*ahead(codes_of, [match.mask.path for match in matches]))
    if not codes:
        read_mask(matches[0].mask.path)  # none could be read: say why
    return codes


def classes_of_codes(codes: set[tuple[int | None, int | None]]) -> Classes:
    """With no class table, what the masks hold."""
    values = {value for value, _ in codes}
    coloured = [code for code in codes if code[1] is not None]
    if None in values or len(coloured) > len({value for value, _ in coloured}):
        # RGB masks, or palettes that differ from file to file: only the colours mean something.
        colours = sorted({c for _, c in codes if c is not None} - {_VOC_BORDER})
        rows = [ClassRow(f"#{c:06x}", None, unpack(c)) for c in colours]
        found = _from_rows(rows, "No class table: each colour in the masks is a class.")
        return dataclasses.replace(found, codec=MaskCodec(by_colour=found.codec.by_colour))
    kept = values if values in ({0, 255}, {0, 65535}) else values - {VOID, 65535}
    rows = [ClassRow(str(value), value) for value in sorted(v for v in kept if v is not None)]
    return _from_rows(rows, "No class table: each value in the masks is a class.")


def _from_names(rows: Sequence[ClassRow], matches: Sequence[Match], source: str) -> Classes:
    """A plain list names the values 0, 1, 2 ..., so a title or a missing line would shift all."""
    values = {value for value, _ in _scan(matches)}
    if len(rows) == 2 and values == {0, 255}:
        rows = [ClassRow(rows[0].name, 0), ClassRow(rows[1].name, 255)]
    elif None not in values and not {0, len(rows) - 1} <= values and len(values - {VOID}) > 1:
        found = sorted(v for v in values if v is not None and v != VOID)
        if found == list(range(len(rows) - 1)) and source != "streetseg.toml":
            raise UserError(
                f"{source} has {len(rows)} lines, and the masks use the values 0 to {found[-1]}. "
                f"Either '{rows[0].name}' is a title or '{rows[-1].name}' never occurs. Remove "
                "the title, or put each class's value before its name."
            )
    return _from_rows(rows, f"Classes from {source}: its names stand for the values 0, 1, 2 ...")


def _find_table(
    root: Path, paths: Sequence[Path], given: str
) -> tuple[Path, list[ClassRow]] | None:
    candidates = [root / given] if given else [p for p in paths if TABLE_NAME.fullmatch(p.name)]
    tables = [(path, read_class_table(path)) for path in candidates]
    tables.sort(key=lambda table: (table[1][0].colour is None, table[1][0].value is None))
    for path, rows in tables[1:]:
        if [plain(row.name) for row in rows] != [plain(row.name) for row in tables[0][1]]:
            raise UserError(
                f"The class tables {tables[0][0]} and {path} differ. "
                'Remove one, or choose in streetseg.toml: table = "..."'
            )
    return tables[0] if tables else None


def _recognise(
    root: Path, paths: Sequence[Path], matches: Sequence[Match], description: Description
) -> Classes:
    if description.names:
        return _from_names([ClassRow(n) for n in description.names], matches, "streetseg.toml")
    masks = [match.mask for match in matches]
    if not description.table and all(
        "labeltrainids" in m.suffix or "labelids" in m.suffix for m in masks
    ):
        reason = "Cityscapes: the masks are named labelIds or labelTrainIds."
        return Classes("cityscapes", reason, known.CITYSCAPES, known.CITYSCAPES_ID_CODEC)
    camvid_names = all(known.camvid_split(match.name) for match in matches)
    if table := _find_table(root, paths, description.table):
        path, rows = table
        found = {plain(row.name) for row in rows} - set(_VOID_NAMES)
        original = {plain(name): i for name, i in known.CAMVID_ORIGINAL_NAMES.items()}
        if rows[0].value is None and rows[0].colour is None:
            classes = _from_names(rows, matches, str(path))
        else:
            classes = _from_rows(rows, f"Classes from {path}.")
        if found != set(original) or description.table:
            return classes
        merged = {i: original[plain(name)] for i, name in enumerate(classes.labels.names)}
        codec = dataclasses.replace(
            classes.codec.then(merged), stray_share=known.CAMVID_COLOUR_CODEC.stray_share
        )
        reason = f"CamVid: {path.name} lists its 32 classes, merged to 11 by the inclusive table."
        return Classes("camvid", reason, known.CAMVID, codec)
    if camvid_names and masks[0].suffix == "l":
        reason = "CamVid: its frame names and colour masks, merged to 11 by the inclusive table."
        return Classes("camvid", reason, known.CAMVID, known.CAMVID_COLOUR_CODEC)
    if all(m.folders and m.folders[-1] in ("trainannot", "valannot", "testannot") for m in masks):
        reason = "CamVid in SegNet's layout (*annot folders, no class table): SegNet's 11 classes."
        return Classes("camvid", reason, known.CAMVID, known.CAMVID_INDEX_CODEC)
    if "SegmentationClass" in masks[0].folders and any("Annotations" in p.parts for p in paths):
        rows = [ClassRow(name) for name in _VOC.split()]
        return _from_rows(rows, "Pascal VOC with its Annotations and no table: its 21 classes.")
    codes = _scan(matches)
    if camvid_names and {value for value, _ in codes} <= set(known.CAMVID_INDEX_CODEC.by_value):
        reason = "CamVid: its frame names, and masks with SegNet's values, of which 11 is void."
        return Classes("camvid", reason, known.CAMVID, known.CAMVID_INDEX_CODEC)
    return classes_of_codes(codes)


def _edit(classes: Classes, description: Description) -> Classes:
    """Apply the description's void, merges, groups and protected classes."""
    labels, codec = classes.labels, classes.codec
    if description.void or description.merge:
        values = {v: VOID for v in description.void if isinstance(v, int)}
        colours = {
            int(pack((c[0], c[1], c[2]))): VOID
            for c in description.void
            if isinstance(c, list) and len(c) == 3
        }
        targets: dict[int, str | None] = dict(enumerate(labels.names))
        for target, sources in description.merge.items():
            targets |= {labels.index(source): target for source in sources}
        targets |= {labels.index(name): None for name in description.void if isinstance(name, str)}
        targets |= {codec.by_value.get(value, VOID): None for value in values}
        targets |= {codec.by_colour.get(colour, VOID): None for colour in colours}
        first = {name: i for i, name in reversed(targets.items()) if name is not None}
        names = sorted(first, key=first.__getitem__)
        codec = codec.then({i: names.index(n) for i, n in targets.items() if n is not None})
        codec = dataclasses.replace(
            codec, by_value={**codec.by_value, **values}, by_colour={**codec.by_colour, **colours}
        )
        labels = LabelSpace.from_names(names, [labels.colours[first[name]] for name in names])
    if description.groups:
        labels = labels.grouped(description.groups)
    if description.protected:
        labels = labels.protecting(description.protected)
    return dataclasses.replace(classes, labels=labels, codec=codec)


def find_classes(
    root: Path, paths: Sequence[Path], matches: Sequence[Match], description: Description
) -> tuple[Classes, list[MaskCodec]]:
    """A folder's classes, and the codec of each match's mask."""
    recognised = _recognise(root, paths, matches, description)
    classes = _edit(recognised, description)
    if classes.kind != "cityscapes":
        return classes, [classes.codec] * len(matches)
    train_ids = dataclasses.replace(recognised, codec=known.CITYSCAPES_TRAIN_ID_CODEC)
    codecs = classes.codec, _edit(train_ids, description).codec
    return classes, [codecs["trainids" in match.mask.suffix] for match in matches]
