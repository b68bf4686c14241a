"""Pillow's conversions, for the pictures that those would clip or garble."""

from __future__ import annotations

import struct
from typing import Any

import numpy


def converted(image: Any, mode: str) -> Any:
    """``image.convert(mode)``, which scales 16-bit grey down to 8 bits, and clips nothing."""
    from PIL import Image, ImageMode

    if mode == image.mode:
        return image
    if mode == "P" and image.mode not in ("1", "L", "PA"):
        raise ValueError(f"it has no palette, but the mode {image.mode}")
    if image.mode[0] in "IF" and mode[0] in "IF":
        values = numpy.asarray(image)
        with numpy.errstate(invalid="ignore"):
            held = values.astype(ImageMode.getmode(mode).typestr)
        if mode != "F" and not numpy.array_equal(values, held):
            raise ValueError(f"the mode {mode} cannot hold the values of this {image.mode} image")
        return Image.frombytes(mode, image.size, held.tobytes())
    if image.mode[0] in "IF":
        values = numpy.asarray(image)
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
            values = values >> 8
        elif not numpy.array_equal(values, values.clip(0, 255).round()):
            raise ValueError(f"the mode {mode} cannot hold the values of this {image.mode} image")
        image = Image.fromarray(values.astype(numpy.uint8))
    transparent = image.mode == "P" and "transparency" in image.info
    return (image.convert("RGBA") if transparent else image).convert(mode)


def upright(image: Any) -> Any:
    """The picture, turned as its EXIF orientation says."""
    from PIL import ExifTags, ImageOps

    image.load()  # which turns a TIFF
    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            return image
    except (SyntaxError, struct.error):  # viewers show it as it is stored
        return image
    turned = ImageOps.exif_transpose(image)
    turned.format = image.format
    return turned
