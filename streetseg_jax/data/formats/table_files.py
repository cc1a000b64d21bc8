"""Find a folder's class table, in text, JSON or YAML."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.reading import Folder
from streetseg_jax.data.formats.tables import ClassRow, numbers_in, read_class_table
from streetseg_jax.data.labels import is_void, plain
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text

_TEXT = re.compile(
    r"(_?classes|class_?(dict|names|list|map|table|colou?rs)\w*|label_?(map|colou?rs|names)|labels"
    r"|objectinfo150|obj)\.(csv|tsv|txt|names)",
    re.IGNORECASE,
)
_JSON = re.compile(r".*(class|label|config|meta|categories).*\.json", re.IGNORECASE)
_KEYS = "names", "label_map", "id2label", "labels", "classes"  # under which a document lists them
_LARGEST = 2**20
Table = tuple[Path, list[ClassRow]]


def read_structure(path: Path) -> Any:
    try:
        text = read_text(path, _LARGEST)
        return json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (json.JSONDecodeError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from error


def _colour(value: Any) -> Any:
    numbers: Any = numbers_in(value) if isinstance(value, str) else value
    is_rgb = isinstance(numbers, list) and len(numbers) == 3
    return (
        tuple(numbers) if is_rgb and all(type(n) is int and 0 <= n < 256 for n in numbers) else None
    )


def _row(key: Any, item: Any) -> ClassRow | None:
    """One class, from an element of a list, whose key is None, or from a key and its value."""
    if isinstance(item, dict):
        name = next((item[k] for k in ("readable", "name", "title") if k in item), None)
        value = item.get("id") if type(item.get("id")) is int else None
        return ClassRow(name, value, _colour(item.get("color"))) if isinstance(name, str) else None
    if isinstance(item, str | int | float) and (key is None or str(key).isdecimal()):
        return ClassRow(str(item), None if key is None else int(key))
    if isinstance(item, str) and _colour(key):
        return ClassRow(item, None, _colour(key))
    if type(item) is int or _colour(item):
        return ClassRow(str(key), item if type(item) is int else None, _colour(item))
    return None


def rows_of(content: Any, is_whole: bool = True) -> list[ClassRow] | None:
    """The classes in a document, as Vistas, A2D2, Datumaro, Ultralytics and others write them."""
    if isinstance(content, dict):
        for key in _KEYS:
            if is_whole and (rows := rows_of(content.get(key), False)):
                colours = content.get("segmentation_colors") or [row.colour for row in rows]
                pairs = zip(rows, colours, strict=True) if len(colours) == len(rows) else ()
                return [ClassRow(r.name, r.value, c and _colour([*c])) for r, c in pairs] or rows
    if not isinstance(content, dict | list) or not content:
        return None
    items = content.items() if isinstance(content, dict) else ((None, item) for item in content)
    found = [row for item in items if (row := _row(*item))]
    forms = {(row.value is None, row.colour is None) for row in found}
    return found if len(found) == len(content) and len(forms) == 1 else None


def read_table(path: Path) -> list[ClassRow] | None:
    """None for a JSON or YAML file that is about something else."""
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        return read_class_table(path)
    content = read_structure(path)
    has_key = isinstance(content, dict) and not content.keys().isdisjoint(_KEYS)
    is_named = words.words_of(path.stem) & {"class", "classes", "label", "labels", "categories"}
    rows = rows_of(content) if has_key or is_named else None
    lacks_black = rows and all(any(row.colour or ()) for row in rows)
    if rows and lacks_black and path.name == "obj_class_to_machine_color.json":  # Supervisely's
        return [ClassRow("background", None, (0, 0, 0)), *rows]
    return rows


def _candidates(folder: Folder, with_yaml: bool) -> list[Table]:
    if name := folder.description.table:
        if not (rows := read_table(folder.root / name)):
            raise UserError(f"{folder.root / name} lists no class.")
        return [(folder.root / name, rows)]
    tables = [(p, read_class_table(p)) for p in folder.listing.files if _TEXT.fullmatch(p.name)]
    if tables and not with_yaml:
        return tables
    stems = {path.name.partition(".")[0] for path in folder.pictures}
    for path in folder.with_suffix(".json", ".yaml", ".yml"):
        is_likely = path.suffix.lower() != ".json" or _JSON.fullmatch(path.name)
        if is_likely and path.name.partition(".")[0] not in stems and len(folder.parts(path)) < 3:
            try:
                tables += [(path, rows)] if (rows := read_table(path)) else []
            except UserError:
                if (
                    words.words_of(path.stem) & {"class", "classes", "data", "dataset"}
                    and path.stat().st_size <= _LARGEST
                ):
                    raise
    machine = [table for table in tables if table[0].name == "obj_class_to_machine_color.json"]
    version = Path(folder.description.masks).parts[:1]  # Vistas has one for each version
    return machine or [t for t in tables if version and version[0] in t[0].stem] or tables


def _agree(first: Sequence[ClassRow], second: Sequence[ClassRow]) -> bool:
    """Whether every value and colour that both know has one name."""

    def meanings(rows: Sequence[ClassRow]) -> dict[object, str]:
        names = ["" if is_void(row.name) else plain(row.name) for row in rows]
        values = (place if row.value is None else row.value for place, row in enumerate(rows))
        return dict(zip(values, names, strict=True))

    colours = [
        {row.colour: plain(row.name) for row in rows if row.colour} for rows in (first, second)
    ]
    return meanings(first) == meanings(second) and (not all(colours) or colours[0] == colours[1])


def find_table(
    folder: Folder, labelled: Sequence[Path], with_yaml: bool = False
) -> tuple[Table | None, set[Path]]:
    """The one table for all the `labelled` files, and the files that say the same.

    JSON and YAML count only where there is no text table, unless `with_yaml`.
    """
    tables = _candidates(folder, with_yaml)
    tables.sort(key=lambda table: (table[1][0].colour is None, table[1][0].value is None))
    advice = "If these are several data sets, give each as its own --data."
    for path, rows in tables[1:]:
        if not _agree(tables[0][1], rows):
            raise UserError(
                f"The class tables {tables[0][0]} and {path} differ. {advice} Else choose one in "
                'streetseg.toml: table = "..."'
            )
    homes = {path.parent for path, _ in tables if not folder.description.table}
    if not any(map(words.split_in, (part for p, _ in tables for part in folder.parts(p)))):
        within = {p.parent: not homes.isdisjoint(p.parents) for p in labelled}
        if len(set(within.values())) > 1:
            raise UserError(
                f"{tables[0][0]} lies beside some of the labels, and not beside those in "
                f"{min(within, key=within.__getitem__)}. {advice} If it is for all, say so in "
                'streetseg.toml: table = "..."'
            )
    return (tables[0] if tables else None), {path for path, _ in tables}
