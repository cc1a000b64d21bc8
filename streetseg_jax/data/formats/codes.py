"""What a set of masks holds, and which known classes that proves."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import RawMask, read_mask
from streetseg_jax.data.labels import MAX_CLASSES, VOID
from streetseg_jax.data.media.images import opened
from streetseg_jax.errors import UserError
from streetseg_jax.threads import ahead

Code = tuple[int | None, int | None]  # a value and a colour


@dataclasses.dataclass(frozen=True)
class Codes:
    pixels: collections.Counter[Code]  # estimated from every other row and column
    solid: set[Code]  # those that fill a square of 2x2 somewhere
    in_palettes: set[Code]

    @classmethod
    def of(cls, mask: RawMask) -> Codes:
        blank = [None] * len(mask.used)
        codes = list(zip(mask.values or blank, mask.colours or blank, strict=True))
        height, width = (n - n % 2 for n in mask.codes.shape)
        a, b, c, d = (mask.codes[i:height:2, j:width:2] for i in (0, 1) for j in (0, 1))
        keys = 2 * a.astype(np.intp) + ((a == b) & (a == c) & (a == d))
        counts = np.bincount(keys.ravel(), minlength=2 * int(mask.used.max(initial=0)) + 2)
        rows = list(zip(codes, counts[::2][mask.used], counts[1::2][mask.used], strict=True))
        pixels = collections.Counter({code: max(1, int(edge + full)) for code, edge, full in rows})
        solid = {code for code, _, full in rows if full}
        return cls(pixels, solid, set(codes) if mask.form == "palette" else set())

    @property
    def values(self) -> set[int] | None:
        """None if some mask has only colours, or palettes disagree about a value's colour."""
        values = {value for value, _ in self.pixels if value is not None}
        lacking = any(value is None for value, _ in self.pixels)
        return None if lacking or self.palettes_differ else values

    @property
    def colours(self) -> set[int]:
        return {colour for _, colour in self.pixels if colour is not None}

    @property
    def palettes_differ(self) -> bool:
        return len(self.in_palettes) > len({value for value, _ in self.in_palettes})

    def refuse_smoothed(self, example: Path) -> None:
        """Smooth resizing leaves many codes that lie only in thin lines, along the real ones."""
        thin = self.pixels.keys() - self.solid
        is_rare = sum(self.pixels[code] for code in thin) < 0.6 * self.pixels.total()
        if len(thin) >= max(3, len(self.solid)) and is_rare:
            raise UserError(
                f"The masks, such as {example}, have {len(thin)} values that occur only along "
                "edges. Were they resized smoothly or saved with loss? Export them again, or add "
                "a class table if these are classes."
            )

    def prove_cityscapes_ids(self) -> bool:
        """Road is there, and the 19 scattered ids of its classes hold most labelled pixels."""
        values, own = self.values or set(), set(known.CITYSCAPES_LABEL_IDS)
        if 7 not in values or len(values & own) < 3 or not 21 <= max(values - {VOID}) < 34:
            return False
        counts = [(v in own, n) for (v, _), n in self.pixels.items() if v not in (0, VOID)]
        return sum(n for is_own, n in counts if is_own) >= 0.75 * sum(n for _, n in counts)

    def prove_cityscapes_colours(self) -> bool:
        table = known.CITYSCAPES_CODEC.by_colour
        telling = [c for c in self.colours if table.get(c, VOID) != VOID and c & 255 != c >> 16]
        return self.colours <= table.keys() and len(telling) >= 2

    def prove_camvid_colours(self) -> bool:
        """Its colours are also among the first that many tools hand out, so several must not be."""
        table, handed_out = known.CAMVID_CODEC.by_colour, set(known.voc_colours(40))
        return self.colours <= table.keys() and len(self.colours - handed_out) >= 2


def _codes_of(path: Path) -> Codes | UserError:
    try:
        mask = read_mask(path)
    except UserError as error:
        return error  # it is reported when its frame is used
    if len(mask.used) > MAX_CLASSES + 1:
        raise UserError(
            f"{path} has {len(mask.used)} distinct values, and the limit is {MAX_CLASSES} classes. "
            "Was it resized smoothly or saved with loss?"
        )
    return Codes.of(mask)


def scan(paths: Iterable[Path]) -> Codes:
    total, error = Codes(collections.Counter(), set(), set()), None
    for found in ahead(_codes_of, paths):
        if isinstance(found, UserError):
            error = error or found
            continue
        total.pixels.update(found.pixels)
        total.solid.update(found.solid)
        total.in_palettes.update(found.in_palettes)
    if error and not total.pixels:
        raise error
    return total


def refuse_differing_palettes(paths: Sequence[Path]) -> None:
    """For masks that are read by value. Only their headers are read, unless those differ."""

    def palette(path: Path) -> bytes | None:
        try:
            with opened(path) as image:
                return bytes(image.palette.palette) if image.palette else None
        except UserError:
            return None

    if len(set(map(palette, paths)) - {None}) > 1 and scan(paths).palettes_differ:
        raise UserError(
            f"The palettes of the masks, such as {paths[0]}, differ from file to file, so their "
            "indices may not be classes. Add each class's colour to the class table, or say in "
            'streetseg.toml that they are: mask_reading = "values".'
        )
