"""Histograms as pictures, since MLflow has no type for them. Matplotlib would take 10× as long."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from evosweep.trackers.names import key
from evosweep.trackers.tracker import Generation, Histogram

FOLDER = "images"

_SIZE = (320, 200)
_LEFT, _RIGHT, _TOP, _BOTTOM = 34, 294, 30, 174
_PAPER, _INK, _BAR = 255, 40, 130
_FONT = ImageFont.load_default(12)


def save_histograms(generation: Generation, folder: Path) -> None:
    """Writes the files of `log_image(key=, step=)`, which takes three times as long.

    Its names end in a random id. These do not, so a picture that is sent again replaces itself.
    """
    step = generation.number
    for name, histogram in generation.histograms.items():
        name = key(name, ascii_only=True)
        image = _draw(histogram, f"{name.partition('/')[2]}, generation {step}")
        stem = f"{name.replace('/', '~')}+step+{step}+timestamp+0+0"
        image.save(folder / f"{stem}.png")
        image.save(folder / f"{stem}+compressed.webp", lossless=True, method=0, quality=0)


def _draw(histogram: Histogram, title: str) -> Image.Image:
    """Bars are equally wide, so the axis has the scale that the bins have."""
    counts, edges = histogram
    image = Image.new("L", _SIZE, _PAPER)
    canvas = ImageDraw.Draw(image)
    xs = np.linspace(_LEFT, _RIGHT, len(edges)).round().tolist()
    tops = (_BOTTOM - counts / counts.max() * (_BOTTOM - _TOP)).tolist()
    for index in np.flatnonzero(counts).tolist():
        canvas.rectangle((xs[index] + 1, tops[index], xs[index + 1] - 1, _BOTTOM), _BAR)
    canvas.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _INK)

    canvas.text((_SIZE[0] / 2, 8), title, _INK, _FONT, anchor="mt")
    canvas.text((_LEFT - 4, _TOP), str(counts.max()), _INK, _FONT, anchor="rm")
    for index in (0, len(counts) // 2, len(counts)):
        canvas.line([(xs[index], _BOTTOM), (xs[index], _BOTTOM + 3)], _INK)
        canvas.text((xs[index], _BOTTOM + 7), f"{edges[index]:.4g}", _INK, _FONT, anchor="mt")
    return image
