"""The files below a folder."""

import dataclasses
import os
from pathlib import Path

from streetseg_jax.data.splits import natural_key
from streetseg_jax.files import LEDGER, OutputFolder


@dataclasses.dataclass
class Listing:
    """In natural order, without hidden files and run directories."""

    files: list[Path] = dataclasses.field(default_factory=list)
    outputs: list[Path] = dataclasses.field(
        default_factory=list
    )  # that this program wrote, apart from projects to be corrected
    output_folders: list[OutputFolder] = dataclasses.field(default_factory=list)
    unreadable: list[str] = dataclasses.field(default_factory=list)  # a message for each folder


def walk(root: Path) -> Listing:
    found, visited = Listing(), set()
    owners: dict[Path, list[OutputFolder]] = {}

    def report(error: OSError) -> None:
        found.unreadable.append(f"Cannot read the folder {error.filename}: {error.strerror}.")

    for folder, subfolders, names in os.walk(root, onerror=report, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        is_loop = real in visited and any(os.path.realpath(p) == real for p in here.parents)
        if is_loop or ({"run.json", "assets.safetensors"} <= {*names} and here != root):
            subfolders.clear()
            continue
        visited.add(real)
        own = [OutputFolder(here)] if LEDGER in names else []
        found.output_folders += own
        owners[here] = own + owners.get(here.parent, [])
        subfolders[:] = [s for s in subfolders if not s.startswith((".", "__MACOSX"))]
        for path in (here / name for name in names if not name.startswith(".")):
            notes = (o.notes.get(path.relative_to(o.root).as_posix()) for o in owners[here])
            is_output = any(own is not None and "project" not in own for own in notes)
            (found.outputs if is_output else found.files).append(path)
    for paths in (found.files, found.outputs):
        paths.sort(key=lambda path: natural_key(str(path)))
    return found
