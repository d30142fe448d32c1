"""ImageDecoder. Older releases of onnx let Pillow try every format, and for some of those it starts another program."""

from __future__ import annotations

import io

import numpy as np

from passlens.engine.ir import Array

#: Those that ONNX lists, by Pillow's names.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}
#: A file of a few bytes can claim any size.
_MAX_PIXELS = 1 << 26


def decode_image(encoded: Array, pixel_format: str = "RGB") -> Array:
    """Height x width x channels. What cannot be decoded gives an empty image, as ONNX specifies."""
    from PIL import Image

    if (mode := _MODES.get(pixel_format)) is None:
        raise ValueError(f"its pixel_format is {pixel_format}; it must be one of {', '.join(_MODES)}")
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            pixels = np.atleast_3d(np.array(image.convert(mode)))
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than {_MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError):
        return np.empty((0, 0, len(mode)), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
