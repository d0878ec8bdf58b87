"""The forms that templates come in, told apart by shape so that no other package is imported."""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from . import _native
from ._embeddings import table as table
from ._embeddings import vector as vector
from ._errors import InputError
from ._waiting import interruptible

Path = str | os.PathLike[str]
Eye = tuple[str, bytes, bytes]
People = Iterable[Mapping[str, Any]] | Mapping[str, Any]

_EYE_FIELDS = ("iris_codes", "mask_codes", "iris_template", "error", "metadata", "eye_side")


def read_people(
    *paths: Path,
    layout: str | None = None,
    alternating_eyes: bool = False,
    id_from: Literal["file", "file-without-side", "folder"] | None = None,
    invert_mask: bool | None = None,
    ignore_eye_side: bool = False,
) -> list[dict[str, Any]]:
    """Reads files and folders of people as dicts with `id` and any of `left`, `right` and `face`.

    The keywords are the command's options, and `invert_mask=False` is its `--keep-mask`.
    """
    options = to_json(
        {
            "layout": layout,
            "alternating_eyes": alternating_eyes,
            "id_from": id_from,
            "invert_mask": invert_mask,
            "ignore_eye_side": ignore_eye_side,
        }
    )
    return interruptible(lambda: _native.read_people(paths, options))


def _serialised(value: Any, name: str) -> tuple[Any, str | None]:
    """A code or a mask as open-iris serialises it, and its layout if its form shows that."""
    if isinstance(value, bytes):
        return value.decode("latin-1"), None
    # open-iris keeps a (row, column, part) array for each wavelet.
    if isinstance(value, list | tuple) and value and all(isinstance(part, np.ndarray) for part in value):
        if len({part.shape for part in value}) > 1 or value[0].ndim < 2:
            raise InputError(f"the wavelets of {name} must have the same rows and columns")
        value = np.stack(value, axis=2)
    if not isinstance(value, np.ndarray):
        return _plain(value), None
    if value.ndim < 2 or value.size == 0 or (value.dtype != bool and not np.isin(value, (0, 1)).all()):
        raise InputError(f"{name} must hold bits, in rows and columns")
    rows, columns, *_ = value.shape
    text = base64.b64encode(np.packbits(value.astype(bool, copy=False)).tobytes()).decode()
    return text, f"{rows}x{columns}x{value.size // (rows * columns)}"


def _plain(value: Any) -> Any:
    """What a file would hold for this value. What that means is for the reader of files to say."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | np.floating):
        # pandas marks what is missing with NaN.
        return float(value) if np.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, Mapping):
        attributes = {name: getattr(value, name) for name in _EYE_FIELDS if hasattr(value, name)}
        return _plain(attributes) if attributes else str(value)
    fields = {}
    layouts = set()
    for name, item in value.items():
        if name in ("iris_codes", "mask_codes"):
            fields[name], layout = _serialised(item, name)
            layouts.add(layout)
        elif isinstance(item, np.ndarray) and str(name).lower() == "face":
            fields[name] = item.tolist()
        else:
            fields[str(name)] = _plain(item)
    layouts.discard(None)
    if len(layouts) > 1:
        raise InputError("iris_codes and mask_codes differ in shape")
    if layouts:
        fields["layout"] = layouts.pop()
    return fields


def eye(source: Any, layout: str | None, invert_mask: bool | None = None) -> Eye:
    """An open-iris template: the object, its serialised dict, or the pipeline's whole result."""
    options = to_json({"layout": layout, "invert_mask": invert_mask})
    return _native.parse_eye(json.dumps(_plain(source)), options)


def records(source: People) -> list[str]:
    """Each person as JSON, from one dict with `id` and any of `left`, `right` and `face`, or many."""
    texts = []
    for index, person in enumerate([source] if isinstance(source, Mapping) else source):
        try:
            texts.append(json.dumps(_plain(person)))
        except InputError as error:
            raise InputError(f"person {index}: {error}") from None
    return texts


def to_json(value: Any) -> str:
    """Settings as JSON, in which NumPy's numbers and arrays are welcome too."""
    return json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
