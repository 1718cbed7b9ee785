"""The demo's data: small drawn scenes whose objects have a clear "up", in two looks."""

from collections.abc import Callable
from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
_ZOOM = 3  # drawn larger and then shrunk, for smooth edges

Colour = tuple[int, ...]
Shapes = list[tuple[Colour, list[tuple[float, float]]]]  # polygons that span the unit square
Corners = tuple[int, int, int, int]


def _colour(rng: np.random.Generator, hue: float, spread: float, value: float) -> Colour:
    hue = (hue + rng.uniform(-spread, spread)) % 1
    rgb = hsv_to_rgb(hue, rng.uniform(0.4, 0.9), value + rng.uniform(-0.12, 0.12))
    return tuple(round(255 * channel) for channel in rgb)


def _block(x0: float, y0: float, x1: float, y1: float) -> list[tuple[float, float]]:
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def _house(rng: np.random.Generator) -> Shapes:
    door = rng.uniform(0.2, 0.3)
    return [
        (_colour(rng, 0.1, 0.5, 0.85), _block(0.1, 0.42, 0.9, 1)),
        (_colour(rng, 0.02, 0.08, 0.5), [(0, 0.45), (0.5, 0), (1, 0.45)]),
        (_colour(rng, 0.08, 0.1, 0.25), _block(door, 0.65, door + 0.2, 1)),
        ((245, 245, 225), _block(0.6, 0.58, 0.8, 0.78)),
    ]


def _tree(rng: np.random.Generator) -> Shapes:
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    crown = [(0.5 + 0.5 * np.cos(angle), 0.34 + 0.34 * np.sin(angle)) for angle in angles]
    return [
        (_colour(rng, 0.07, 0.03, 0.3), _block(0.41, 0.5, 0.59, 1)),
        (_colour(rng, 0.25, 0.2, 0.42), crown),
    ]


def _boat(rng: np.random.Generator) -> Shapes:
    return [
        ((50, 40, 35), _block(0.47, 0, 0.53, 0.75)),
        (_colour(rng, 0.1, 0.5, 0.87), [(0.53, 0), (0.95, 0.65), (0.53, 0.65)]),
        ((245, 245, 235), [(0.47, 0.15), (0.47, 0.65), (0.15, 0.65)]),
        (_colour(rng, 0.8, 0.3, 0.4), [(0, 0.72), (1, 0.72), (0.8, 1), (0.2, 1)]),
    ]


_OBJECTS: dict[str, Callable[[np.random.Generator], Shapes]] = {
    "boat": _boat,
    "house": _house,
    "tree": _tree,
}


def _background(rng: np.random.Generator) -> Image.Image:
    """Soft patches of colour and some pebbles. No horizon: only the objects tell what is up."""
    patches = rng.uniform(110, 200, 3) + rng.normal(0, 18, (4, 4, 3))
    image = Image.fromarray(patches.clip(0, 255).astype(np.uint8))
    image = image.resize((SIDE * _ZOOM, SIDE * _ZOOM), Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    for _ in range(rng.integers(3, 9)):
        corner, size = rng.uniform(0, SIDE * _ZOOM, 2), rng.uniform(3, 12, 2) * _ZOOM
        canvas.ellipse([*corner, *(corner + size)], fill=_colour(rng, 0, 0.5, 0.65))
    return image


def _free_place(rng: np.random.Generator, taken: list[Corners]) -> Corners | None:
    for _ in range(30):
        height = int(rng.integers(28, 71))
        width = int(np.clip(height * rng.uniform(0.75, 1.2), 28, 70))
        x, y = int(rng.integers(SIDE - width + 1)), int(rng.integers(SIDE - height + 1))
        if all(
            x >= x1 or x + width <= x0 or y >= y1 or y + height <= y0 for x0, y0, x1, y1 in taken
        ):
            return x, y, x + width, y + height
    return None


def _scene(rng: np.random.Generator) -> tuple[Image.Image, dict[Corners, str]]:
    image = _background(rng)
    canvas = ImageDraw.Draw(image)
    objects: dict[Corners, str] = {}
    for _ in range(rng.integers(1, 4)):
        if place := _free_place(rng, list(objects)):
            x0, y0, x1, y1 = (_ZOOM * value for value in place)
            objects[place] = name = str(rng.choice(list(_OBJECTS)))
            for colour, points in _OBJECTS[name](rng):
                canvas.polygon(
                    [(x0 + u * (x1 - x0), y0 + v * (y1 - y0)) for u, v in points], colour
                )
    return image.reduce(_ZOOM), objects


def _in_bad_weather(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Tinted haze that lets about a third of the light through, then sensor noise."""
    haze = np.array([190, 200, 220]) + rng.normal(0, 10, 3)
    light = rng.uniform(0.28, 0.42)
    pixels = light * np.asarray(image) + (1 - light) * haze + rng.normal(0, 10, (SIDE, SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _annotation(objects: dict[Corners, str]) -> str:
    lines = [
        f"  <object><name>{name}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for (x0, y0, x1, y1), name in objects.items()
    ]
    size = f"  <size><width>{SIDE}</width><height>{SIDE}</height></size>\n"
    return f"<annotation>\n{size}{''.join(lines)}</annotation>\n"


def write_scenes(root: Path, count: int, seed: int, shifted: bool) -> str:
    """Write `count` scenes as a VOC tree and return its DATASET.

    Args:
        shifted: the scenes of the same seed, in haze and with sensor noise.
    """
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    ids = [f"{index:05d}" for index in range(count)]
    for index, image_id in enumerate(ids):
        rng = np.random.default_rng([seed, index])
        image, objects = _scene(rng)
        if shifted:
            image = _in_bad_weather(image, rng)
        image.save(root / "JPEGImages" / f"{image_id}.jpg", quality=95)
        (root / "Annotations" / f"{image_id}.xml").write_text(_annotation(objects), "utf-8")
    (root / "ImageSets/Main/scenes.txt").write_text("\n".join(ids) + "\n", "utf-8")
    return f"{root}@scenes"
