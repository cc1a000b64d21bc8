"""Class tables and split lists, as tools and spreadsheets write them."""

import csv
import dataclasses
import re
from pathlib import Path

from streetseg_jax.data.labels import Colour, plain
from streetseg_jax.errors import UserError

TABLE_NAME = re.compile(
    r"(_?classes|class_?(dict|names|list|map|table|colou?rs)\w*|label_?(map|colou?rs|names)|labels)"
    r"\.(csv|tsv|txt|names)",
    re.IGNORECASE,
)
_COLUMNS = {
    "name": "name names class classes classname classnames label labels labelname category title",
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


def read_lines(path: Path) -> list[str]:
    """The lines of a UTF-8 text file, stripped."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return [line.strip() for line in text.splitlines()]


def _cells(line: str) -> list[str]:
    """A line's non-empty cells, whichever separator it uses."""
    labelmap = re.fullmatch(r'"?([^:]+):\s*((?:[0-9]+\W+){2}[0-9]+)?\s*:[^:]*:[^:]*', line)
    if labelmap:
        return [labelmap[1].strip(), *re.findall("[0-9]+", labelmap[2] or "")]
    bare = re.sub(r'"[^"]*"', "", line)
    separator = next((s for s in "\t;|," if s in bare), None)
    if separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:  # numbers stand alone, and the words between them are the name
        cells = re.split(r"(?:^|\s+)(#[0-9a-fA-F]{6}|-?[0-9]+):?(?=\s|$)", line)
    return [cell.strip().strip('"') for cell in cells if cell.strip()]


def _numbers(cell: str) -> list[int] | None:
    """The integers of a cell that holds a number, a triple or a hex colour."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", cell):
        return list(bytes.fromhex(cell[1:]))
    parts = re.split(r"[\s,;]+", cell.strip("()[] "))
    return [int(float(p)) for p in parts] if all(map(_NUMBER.fullmatch, parts)) else None


def _row(cells: list[str], header: list[str | None] | None, where: str) -> ClassRow:
    if header and "name" in header and len(header) == len(cells):
        by_column = dict(zip(reversed(header), reversed(cells), strict=True))
        names = [by_column["name"]]
        cells = [by_column[c] for c in ("value", "r", "g", "b", "colour") if c in by_column]
        if any(_numbers(cell) is None for cell in cells):
            raise UserError(f"{where}: expected numbers, but found {', '.join(cells)}.")
    else:
        names = [cell for cell in cells if _numbers(cell) is None]
    numbers = [number for cell in cells for number in _numbers(cell) or []]
    rgb = numbers[-3:] if len(numbers) > 2 else []
    if len(names) != 1 or len(numbers) not in (0, 1, 3, 4) or any(not 0 <= c < 256 for c in rgb):
        raise UserError(f"{where}: expected a class name with a value, an RGB colour or both.")
    value = numbers[0] if len(numbers) in (1, 4) else None
    return ClassRow(names[0], value, (rgb[0], rgb[1], rgb[2]) if rgb else None)


def read_class_table(path: Path) -> list[ClassRow]:
    """Rows of a CSV, a `labelmap.txt`, a `label_colors.txt` or a plain list of names."""
    lines = [
        (number, cells)
        for number, line in enumerate(read_lines(path), 1)
        if not _COMMENT.match(line) and (cells := _cells(line))
    ]
    numeric = [any(_numbers(cell) is not None for cell in cells) for _, cells in lines]
    first = numeric.index(True) if any(numeric) else 0
    header = None
    for index, (_, cells) in enumerate(lines[:6]):
        words = cells if len(cells) > 1 else [cells[0]] if not any(numeric) else cells[0].split()
        columns = [_HEADINGS.get(plain(word)) for word in words]
        if not numeric[index] and (sum(map(bool, columns)) > 1 or columns == ["name"]):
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
    return rows


def read_split_list(path: Path) -> list[list[str]]:
    """For each line of a split list, the lower-case names that it could mean, best guess first."""
    lines = []
    for line in read_lines(path):
        line = line.replace("\\", "/").casefold()
        first_cell = re.split(r"[\t;|,]", line)[0]
        if not line.startswith("#") and first_cell.strip('" '):
            guesses = (line, first_cell, first_cell.split()[0])
            lines.append([guess.strip('" ') for guess in guesses])
    return lines
