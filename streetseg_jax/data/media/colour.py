"""A decoded video frame as the RGB that a player would show on an ordinary screen."""

import functools
from typing import Any

import numpy as np

_UNSPECIFIED, _PQ, _HLG = 2, 16, 18  # FFmpeg's numbers for a colour matrix and two transfer curves
BT709 = 1
_WHITE = 203  # the brightness of white paper in HDR video, in cd/m2
_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


@functools.cache
def _light(transfer: int) -> np.ndarray:
    """Each 16-bit code's light, with white at 1, by ITU-R BT.2100."""
    signal = np.linspace(0, 1, 65536)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 1e4 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** 6.27739
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal < 0.5, signal**2 / 3, upper) ** 1.2
    return (nits / _WHITE).astype(np.float32)


@functools.cache
def _tones() -> np.ndarray:
    """Light from 0 to 8, in steps of 1/8192, as bytes. Above half of white it rolls off."""
    light = np.arange(65536) / 8192
    shown = np.where(light < 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))
    return np.rint(255 * shown ** (1 / 2.4)).astype(np.uint8)


def to_rgb(frame: Any, converter: Any) -> np.ndarray:
    """uint8[H,W,3]. As players do, it reads untagged HD as BT.709 and untagged SD as BT.601.

    `converter` is the video's one `VideoReformatter`: making one costs more than a frame does.
    """
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    if frame.colorspace == _UNSPECIFIED and is_hd and frame.format.name.startswith("yuv4"):
        frame.colorspace = BT709
    is_hdr = frame.color_trc in (_PQ, _HLG)
    pixels = converter.reformat(frame, format="rgb48le" if is_hdr else "rgb24", threads=1)
    if not is_hdr:
        return pixels.to_ndarray()
    light = _light(frame.color_trc).take(pixels.to_ndarray()) @ (8192 * _TO_BT709.T)
    return _tones().take(light.clip(0, 65535).astype(np.uint16))
