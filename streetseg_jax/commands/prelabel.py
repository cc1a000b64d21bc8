"""`prelabel`: write the frames most worth correcting, model-labelled, for a labelling tool."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from streetseg_jax.data.audit import NEAR_DUPLICATE, thumbnail_of
from streetseg_jax.data.footage import Footage, Input, find_footage
from streetseg_jax.data.media.images import encode
from streetseg_jax.data.projects import WRITERS, Picture
from streetseg_jax.errors import UserError, unknown
from streetseg_jax.files import OutputFolder, PathLike
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.streaming import check_every
from streetseg_jax.loading import load_model
from streetseg_jax.progress import progress
from streetseg_jax.runtime import frames_in_flight
from streetseg_jax.teaching.picking import Candidate, Pool, doubt
from streetseg_jax.threads import ahead

_LOOKED_AT = 12  # video frames for each one that is wanted
_Frame = tuple[str, np.ndarray, np.ndarray]  # its name, its pixels and its thumbnail


def _changing(frames: Iterator[tuple[Input, str, np.ndarray]]) -> Iterator[_Frame]:
    """Without the video frames that repeat the one before, which need no model."""
    last = None
    for item, name, rgb in frames:
        thumbnail = thumbnail_of(rgb)
        if not item.is_video or last is None or thumbnail @ last < NEAR_DUPLICATE:
            last = thumbnail
            yield name, rgb, thumbnail


def _claim(folder: OutputFolder, footage: Footage, kind: str, overwrite: bool) -> dict[str, str]:
    """An untouched project from the same footage is replaced. Corrections never are."""
    digests = sorted(item.digest() for item in footage.inputs)
    notes = {"project": kind, "footage": hashlib.sha256(repr(digests).encode()).hexdigest()[:16]}
    earlier = [name for name in folder.notes if os.path.lexists(folder.root / name)]
    files = {p for p in folder.root.rglob("[!.]*") if p.is_file()} - {
        folder.root / n for n in earlier
    }
    if files or not all(folder.wrote(name) and "project" in folder.notes[name] for name in earlier):
        raise UserError(f"{folder.root} holds other files, or corrections. Choose an empty --out.")
    if not overwrite and any(folder.notes[name]["footage"] != notes["footage"] for name in earlier):
        raise UserError(
            f"{folder.root} is for other footage. Choose another --out, or pass --overwrite."
        )
    return notes


def prelabel(
    footage: Sequence[PathLike],
    out: PathLike,
    model: PathLike | None = "accurate",
    count: int = 50,
    format: str = "masks",
    every: int | None = None,
    overwrite: bool = False,
    options: Options | None = None,
) -> Path:
    """Write the project and return its folder."""
    if format not in WRITERS:
        raise unknown("format", format, WRITERS)
    if count < 1:
        raise UserError(f"--count must be 1 or more, not {count}.")
    check_every(1 if every is None else every)
    found, folder = find_footage(footage), OutputFolder(out)
    notes, predictor = (
        _claim(folder, found, format, overwrite),
        load_model(model or "accurate", options),
    )

    def judge(frame: _Frame) -> Candidate[tuple[str, bytes, bytes]]:
        name, rgb, thumbnail = frame
        result = predictor.label(rgb)
        return Candidate(
            doubt(result),
            thumbnail,
            (name, encode(rgb, "JPEG", quality=95), encode(result.labels, "PNG")),
        )

    pool, frames = (
        Pool[tuple[str, bytes, bytes]](count),
        found.frames(every or found.stride_for(_LOOKED_AT * count)),
    )
    total = None if any(item.is_video for item in found.inputs) else len(found.inputs)
    for candidate in progress(
        ahead(judge, _changing(frames), frames_in_flight()), "Looking", total, "frame"
    ):
        pool.offer(candidate)
    if picked := pool.best():
        names: dict[str, tuple[bytes, bytes]] = {}
        for name, photo, label in (candidate.content for candidate in picked):
            name = name.replace("/", "_")
            while f"{name}.jpg" in names:
                name += "_"
            names[f"{name}.jpg"] = photo, label
        for name in list(folder.notes):
            folder.remove(name)
        pictures = (
            Picture(n, photo, np.asarray(Image.open(io.BytesIO(png))))
            for n, (photo, png) in sorted(names.items())
        )
        for name, content in WRITERS[format](pictures, predictor.labels):
            folder.write(name, content, notes)
        fewer = " The footage has no more that differ." if len(picked) < count else ""
        print(
            f"Wrote {len(picked)} model-labelled frame(s) into {folder.root}.{fewer}\n"
            f"Engine: {predictor.engine}\n"
            "Correct them, then give that folder or your tool's export to `train --data`."
        )
    found.report()
    return folder.root
