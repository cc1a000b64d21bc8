"""Changes to how a photo looks: colours, sharpness and noise, and blending two photos."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

_RAMP = np.linspace(0, 1, 256)


def _through(image: Image.Image, curves: np.ndarray) -> Image.Image:
    """Map each channel through its row of `curves` [3,256]."""
    return image.point(curves.clip(0, 255).round().astype(int).ravel().tolist())


def blend(image: np.ndarray, photo: np.ndarray, inside: np.ndarray, light: float = 1.0) -> None:
    """Write `photo` into `image` where `inside`, with a soft edge."""
    alpha = ndimage.gaussian_filter(inside.astype(np.float32), 0.6)[..., None]
    image[:] = (alpha * photo * light + (1 - alpha) * image).clip(0, 255)


def jitter_colours(rgb: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Change exposure, gamma, white balance, saturation and sharpness at random."""
    if not strength:
        return rgb
    gain, gamma, saturation = np.exp(strength * rng.uniform((-0.45, -0.3, -0.4), (0.3, 0.3, 0.4)))
    gains = gain * np.exp(strength * rng.uniform(-0.06, 0.06, (3, 1)))
    image = _through(Image.fromarray(rgb), 255 * gains * _RAMP**gamma)
    image = ImageEnhance.Color(image).enhance(saturation)
    if rng.random() < 0.15 * strength:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.0)))
    return np.asarray(image)


def _change_season(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turn greens towards straw and brown, and leave other hues nearly as they are."""
    pixels = np.asarray(image, np.float32)
    green = np.maximum(pixels[..., 1] - pixels[..., 2] / 2 - pixels[..., 0] / 2 + 3, 0)
    shift = rng.uniform((1.5, 0.0, -1.0), (4.0, 1.5, 0.0)).astype(np.float32)
    changed = pixels + np.minimum(green, 20)[..., None] * shift
    return Image.fromarray(changed.clip(0, 255).astype(np.uint8))


def _degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Another lens, sensor and codec."""
    if rng.random() < 0.6:
        image = ImageEnhance.Sharpness(image).enhance(rng.uniform(-0.5, 3.0))
    if rng.random() < 0.2:
        pixels = np.asarray(image)
        noise = rng.uniform(2, 8) * rng.standard_normal(pixels.shape, np.float32)
        image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=int(rng.integers(30, 90)))
        image = Image.open(file)
    return image


def other_camera(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The scene as another camera might record it, in other light or another season."""
    image = Image.fromarray(rgb)
    if rng.random() < 0.4:
        image = _change_season(image, rng)
    if rng.random() < 0.5:  # automatic exposure and white balance
        image = ImageOps.autocontrast(image, 1, preserve_tone=rng.random() < 0.5)
    gamma, contrast, saturation = np.exp(rng.uniform((-0.6, -0.35, -0.5), (0.2, 0.25, 0.9)))
    tones = _RAMP ** (gamma * np.exp(rng.uniform(-0.1, 0.1, (3, 1))))
    # Lowering the brightest tones one channel at a time turns a white sky blue or grey.
    white = 1 - rng.uniform(0, 0.3) * rng.random() * np.array([[1.0], [0.6], [0.0]])
    image = _through(image, 255 * (0.4 + contrast * (tones - 0.4)) * white**_RAMP)
    return np.asarray(_degrade(ImageEnhance.Color(image).enhance(saturation), rng))


def at_night(rgb: np.ndarray, sky: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The scene in patchy street light, under a sky that is black or glows faintly."""
    lamps = Image.fromarray(rng.uniform(0.05, 1, (4, 4)).astype(np.float32) ** 2)
    light = np.asarray(lamps.resize(sky.shape[::-1], Image.Resampling.BILINEAR))[..., None]
    tint = np.array([1, rng.uniform(0.7, 1), rng.uniform(0.45, 1)], np.float32)
    image = (255 * (rgb / np.float32(255)) ** rng.uniform(1, 1.8) * light * tint).astype(np.uint8)
    glow = rng.uniform(0, 1) ** 2 * 50 * rng.uniform(0.6, 1, 3)
    blend(image, glow * (0.5 + light), sky)
    return np.asarray(_degrade(Image.fromarray(image), rng))
