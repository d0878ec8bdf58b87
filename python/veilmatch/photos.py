"""From a photograph to an embedding, by dlib's model. Needs `pip install 'veilmatch[photos]'`.

The embeddings suit the profile "dlib". `veilmatch embed` runs this module, once for each core.
"""

import io
import json
import os
import signal
import sys
from functools import cache
from importlib.metadata import distribution
from typing import IO, Any

import numpy as np

from ._errors import InputError

try:
    import dlib
    from PIL import Image, ImageOps, UnidentifiedImageError
except ImportError as missing:
    if __name__ == "__main__":
        sys.exit(1)
    raise ImportError("photographs need: pip install 'veilmatch[photos]'") from missing

__all__ = ["embed"]

# Pillow knows others, some of which it reads by running another program.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000"]
_LEAST_FACE_WIDTH = 50
# The model sees a face at 150 pixels, so more than this adds only time.
_EMBEDDING_SIDE = 2048
# The detector finds faces of 80 pixels or more: at these sides, a tenth and a twentieth of the photograph.
_SEARCH_SIDES = (800, 1600)
# The detector misses a face that fills its frame, as on an identity card.
_MARGIN = 0.125


class _Model:
    def __init__(self) -> None:
        # Importing that package would need pkg_resources, which setuptools has dropped.
        folder = distribution("face_recognition_models").locate_file("face_recognition_models/models")
        self.detect = dlib.get_frontal_face_detector()
        self.landmarks = dlib.shape_predictor(f"{folder}/shape_predictor_5_face_landmarks.dat")
        self.network = dlib.face_recognition_model_v1(f"{folder}/dlib_face_recognition_resnet_model_v1.dat")


_model = cache(_Model)


def embed(photograph: str | os.PathLike[str] | IO[bytes]) -> list[float]:
    """The 128 entries of the one face in a photograph, which is first turned as its EXIF data says.

    Raises InputError if it is no photograph, or has no face, several, or one under 50 pixels wide.
    """
    image, shrinkage = _upright(photograph)
    faces = _faces(image)
    if not faces:
        raise InputError("no face was found")
    if len(faces) > 1:
        raise InputError(f"it has {len(faces)} faces")
    width = round(faces[0].width() * shrinkage)
    if width < _LEAST_FACE_WIDTH:
        raise InputError(f"the face is too small: {width} pixels wide, and {_LEAST_FACE_WIDTH} are needed")
    pixels = np.asarray(image)
    landmarks = _model().landmarks(pixels, faces[0])
    return list(_model().network.compute_face_descriptor(pixels, landmarks))


def _upright(photograph: str | os.PathLike[str] | IO[bytes]) -> tuple[Image.Image, float]:
    """The image in colour, and by how many times it was shrunk."""
    try:
        with Image.open(photograph, formats=_FORMATS) as opened:
            image = _in_eight_bits(opened)
            side = max(image.size)
            image.thumbnail((_EMBEDDING_SIDE, _EMBEDDING_SIDE), reducing_gap=1)
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except UnidentifiedImageError:
        raise InputError("it is not a photograph in a format that is read, such as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be read: {error}") from error
    return upright, side / max(upright.size)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip 16 bits of grey to white."""
    if not image.mode.startswith("I"):
        return image
    shades = np.asarray(ImageOps.exif_transpose(image), dtype=np.float32)
    return Image.fromarray((shades * (255 / max(float(shades.max()), 255))).astype(np.uint8))


def _faces(image: Image.Image) -> list[Any]:
    """dlib's boxes. The finer search, which is slower, is for when the first finds nothing."""
    for number, side in enumerate(_SEARCH_SIDES, start=1):
        scale = min(side / max(image.size), 2 * number)
        if min(image.size) * scale < 1:
            continue
        searched = ImageOps.scale(image, scale, Image.Resampling.BILINEAR)
        margin = round(_MARGIN * min(searched.size))
        framed = np.pad(np.asarray(searched), [(margin, margin), (margin, margin), (0, 0)], mode="edge")
        if boxes := _model().detect(framed):
            corners = [(box.left(), box.top(), box.right(), box.bottom()) for box in boxes]
            return [dlib.rectangle(*(round((at - margin) / scale) for at in box)) for box in corners]
    return []


def _serve() -> None:
    """Answers each photograph on standard input, which follows a line with its length, by a line of JSON."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _model()
    print("ready", flush=True)
    while length := sys.stdin.buffer.readline():
        photograph = io.BytesIO(sys.stdin.buffer.read(int(length)))
        try:
            print(json.dumps({"face": embed(photograph)}), flush=True)
        except InputError as error:
            print(json.dumps({"unusable": str(error)}), flush=True)


if __name__ == "__main__":
    _serve()
