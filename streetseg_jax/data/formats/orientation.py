"""Whether labels were drawn on a photo as it is stored, or as its EXIF orientation turns it."""

from collections.abc import Sequence
from pathlib import Path

from streetseg_jax.errors import UserError


def needed_turn(
    size: Sequence[int], labels: Path, upright: Sequence[int], photo: Path, turned: int, stated: str
) -> int:
    """The EXIF orientation that lays labels of this size on the upright photo."""
    size, upright = tuple(size[:2]), tuple(upright[:2])
    fits_stored = turned != 1 and (size[::-1] if turned >= 5 else size) == upright
    if fits_stored and size == upright and not stated:
        raise UserError(
            f"{photo} has EXIF orientation {turned}, and {labels.name} could have been drawn on "
            "the upright or on the stored picture. Say which in streetseg.toml: "
            'mask_orientation = "upright" or "stored".'
        )
    if fits_stored and (stated == "stored" or size != upright):
        return turned
    if size != upright:
        raise UserError(
            f"{photo} is {upright[1]}x{upright[0]} but its labels in {labels} are for "
            f"{size[1]}x{size[0]}. Save both at one size."
        )
    return 1
