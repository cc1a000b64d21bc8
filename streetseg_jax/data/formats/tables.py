"""Class tables in text, as tools and spreadsheets write them."""

import csv
import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from streetseg_jax.data.labels import Colour, LabelSpace, plain
from streetseg_jax.errors import UserError
from streetseg_jax.files import csv_bytes, read_text

CLASSES_FILE = "classes.csv"  # the table that this program writes beside its own labels
_COLUMNS = {
    "name": "name names classname classnames labelname",
    "word": "class classes label labels category title",  # the name, or the value if it is a number
    "value": "id index value pixelvalue classid labelid idx pixel classindex",
    "r": "r red",
    "g": "g green",
    "b": "b blue",
    "colour": "color colour rgb colorrgb hex colorhex",
}
_HEADINGS = {word: column for column, words in _COLUMNS.items() for word in words.split()}
# A hex colour and a spreadsheet's #N/A or #REF! are no comments.
_COMMENT = re.compile(r'#(?![0-9a-fA-F]{6}\b|N/A|[A-Z/0]+[!?])|"?sep=')
_NUMBER = re.compile(r"-?[0-9]+(\.0*)?")


@dataclasses.dataclass(frozen=True)
class ClassRow:
    name: str
    value: int | None = None
    colour: Colour | None = None


def _cells(line: str, separators: str) -> list[str]:
    """A line's non-empty cells, whichever separator it uses."""
    labelmap = re.fullmatch(r'"?([^:]+):\s*((?:[0-9]+\W+){2}[0-9]+)?\s*:[^:]*:[^:]*', line)
    if labelmap:
        return [labelmap[1].strip(), *re.findall("[0-9]+", labelmap[2] or "")]
    bare = re.sub(r'"[^"]*"', "", line)
    separator = next((s for s in separators if s in bare), None)
    if separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:  # numbers stand alone, and the words between them are the name
        cells = re.split(r"(?:^|\s+)(#[0-9a-fA-F]{6}|-?[0-9]+):?(?=\s|$)", line)
    return [cell.strip().strip('"') for cell in cells if cell.strip()]


def numbers_in(cell: str) -> list[int] | None:
    """The integers of a cell that holds a number, a triple or a hex colour."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", cell):
        return list(bytes.fromhex(cell[1:]))
    parts = re.split(r"[\s,;]+", cell.strip("()[] "))
    return [int(float(p)) for p in parts] if all(map(_NUMBER.fullmatch, parts)) else None


def _row(cells: list[str], header: list[str | None] | None, where: str) -> ClassRow:
    if header and {"name", "word"} & {*header} and len(header) == len(cells):
        pairs = list(zip(header, cells, strict=True))
        by_column = dict(reversed(pairs))
        for cell in (cell for column, cell in pairs if column == "word"):
            is_value = (
                numbers_in(cell) is not None and sum(c in ("name", "word") for c in header) > 1
            )
            by_column.setdefault("value" if is_value else "name", cell)
        names = [by_column["name"]] if "name" in by_column else []
        cells = [by_column[c] for c in ("value", "r", "g", "b", "colour") if c in by_column]
        if any(numbers_in(cell) is None for cell in cells):
            raise UserError(f"{where}: expected numbers, but found {', '.join(cells)}.")
    else:
        names = [cell for cell in cells if numbers_in(cell) is None]
    numbers = [number for cell in cells for number in numbers_in(cell) or []]
    rgb = numbers[-3:] if len(numbers) > 2 else []
    if len(names) != 1 or len(numbers) not in (0, 1, 3, 4) or any(not 0 <= c < 256 for c in rgb):
        raise UserError(f"{where}: expected a class name with a value, an RGB colour or both.")
    value = numbers[0] if len(numbers) in (1, 4) else None
    name = re.sub(
        r"^'(?=\s*[=+@-])", "", names[0]
    )  # as spreadsheets keep text from being a formula
    return ClassRow(name, value, (rgb[0], rgb[1], rgb[2]) if rgb else None)


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the cells of each line that says something."""
    texts = [line.strip() for line in read_text(path, 2**20).splitlines()]
    # The separator is the one on most lines, so that a name may hold another.
    separators = "".join(sorted("\t;|,", key=lambda s: -sum(s in text for text in texts)))
    lines = [
        (number, cells)
        for number, text in enumerate(texts, 1)
        if not _COMMENT.match(text) and (cells := _cells(text, separators))
    ]
    if lines and lines[0][1] == ["__ignore__"]:  # labelme's: void, and it takes no value
        lines = lines[1:]
    if _are_numbered_names([texts[number - 1] for number, _ in lines]):
        return [(number, [texts[number - 1].strip('"')]) for number, _ in lines]
    return lines


def _are_numbered_names(texts: list[str]) -> bool:
    """Whether lines such as `lane 1` are names, and not names with their values."""
    if any(re.search(r"[\t;|,:]|^-?[0-9]+ |[0-9] [0-9]", text) for text in texts):
        return False
    found = [re.fullmatch(r"(.+) ([0-9]+)", text) for text in texts]
    if not (pairs := [(match[1], match[2]) for match in found if match]):
        return False
    first = found.index(next(filter(None, found)))
    is_headed = first == 0 or any(plain(word) in _HEADINGS for word in texts[first - 1].split())
    is_table = all(found[first:]) and len(dict(pairs)) == len(pairs)
    return not (is_table and (is_headed or pairs[0][1] == "0"))


def read_class_table(path: Path) -> list[ClassRow]:
    """Rows of a CSV, a `labelmap.txt`, a `label_colors.txt` or a plain list of names."""
    lines = _lines(path)
    numeric = [any(numbers_in(cell) is not None for cell in cells) for _, cells in lines]
    first = numeric.index(True) if any(numeric) else 0
    header = None
    for index, (_, cells) in enumerate(lines[:6]):
        words = cells if len(cells) > 1 else [cells[0]] if not any(numeric) else cells[0].split()
        columns = [_HEADINGS.get(plain(word)) for word in words]
        if not numeric[index] and (sum(map(bool, columns)) > 1 or columns in (["name"], ["word"])):
            header, first = columns, index + 1
            break
    for number, cells in lines[:first]:
        if cells[-1].endswith("::"):
            raise UserError(f"{path}, line {number}: expected name:red,green,blue::")
    lines = lines[first:]  # what stands above the header or the first numbers is a title
    if len(lines) == 1 and not any(numeric):
        lines = [(lines[0][0], [cell]) for cell in lines[0][1]]
    rows = [_row(cells, header, f"{path}, line {number}") for number, cells in lines]
    if not rows:
        raise UserError(f"{path} lists no class.")
    seen: dict[object, ClassRow] = {}
    for (number, _), row in zip(lines, rows, strict=True):
        if (row.value is None, row.colour is None) != (rows[0].value is None, not rows[0].colour):
            raise UserError(f"{path}, line {number}: its columns differ from the first class's.")
        key = row.value if row.value is not None else row.colour or row.name
        if key in seen:
            raise UserError(f"{path}, line {number}: {key} is taken by '{seen[key].name}' already.")
        seen[key] = row
    return _first_synonyms(rows) if path.stem == "objectInfo150" else rows


def _first_synonyms(rows: list[ClassRow]) -> list[ClassRow]:
    """ADE20K lists each class's synonyms, and leaves out 0, which is unlabelled."""
    firsts = [re.split("[,;]", row.name)[0] for row in rows]
    pairs = zip(rows, firsts, strict=True)
    return [
        ClassRow("void", 0),
        *(ClassRow(n if firsts.count(n) == 1 else r.name, r.value) for r, n in pairs),
    ]


def class_table_bytes(labels: LabelSpace, values: Iterable[int] | None = None) -> bytes:
    rows = zip(values or range(len(labels)), labels.names, labels.colours, strict=True)
    return csv_bytes([["id", "name", "r", "g", "b"], *([v, name, *rgb] for v, name, rgb in rows)])
