"""The forms that templates come in, told apart by shape so that no other package is imported."""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError
from ._waiting import interruptible

Path = str | os.PathLike[str]
Eye = tuple[str, bytes, bytes]
Person = tuple[str, tuple[Eye | None, Eye | None]]


def read_embeddings(path: Path) -> NDArray[np.floating[Any]]:
    """Reads npy, npz, CSV, TSV, JSON or JSON Lines as a table with a vector in each row."""
    return interruptible(lambda: _native.read_embeddings(path))


def read_people(
    *paths: Path, layout: str | None = None, alternating_eyes: bool = False
) -> list[dict[str, Any]]:
    """Reads files and folders of iris templates as dicts with `id`, `left` and `right`."""
    return interruptible(lambda: _native.read_people(paths, layout, alternating_eyes))


def _field(source: Any, name: str) -> Any:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)


def _unwrapped(source: Any) -> Any:
    """DeepFace's dicts and InsightFace's faces both have an `embedding`, and come in lists."""
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, list | tuple):
        is_flat = not source or isinstance(source[0], int | float | np.number)
        return source if is_flat else [_unwrapped(item) for item in source]
    embedding = _field(source, "embedding")
    return source if embedding is None else embedding


def table(source: Any) -> NDArray[np.floating[Any]]:
    """One vector or many as a C-ordered table. An array that is one already is not copied."""
    try:
        array = np.asarray(_unwrapped(source))
    except ValueError as error:
        raise InputError("mixed lengths, or a picture with no face or several") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected embeddings, not {type(source).__name__} holding {array.dtype}")
    if array.ndim == 1 or (array.ndim == 3 and array.shape[1] == 1):
        array = array.reshape(len(array) if array.ndim == 3 else 1, array.shape[-1])
    if array.size == 0:
        raise InputError("there is no embedding; perhaps no face was found")
    if array.ndim != 2:
        raise InputError(f"expected one vector or a table of them, not shape {array.shape}")
    return np.require(array, np.float32 if array.dtype == np.float32 else np.float64, ["C", "A"])


def vector(source: Any) -> NDArray[np.float64]:
    """Exactly one embedding."""
    rows = table(source)
    if len(rows) != 1:
        raise InputError(f"expected one embedding, not {len(rows)}; perhaps several faces were found")
    return np.asarray(rows[0], np.float64)


def _packed(source: Any, name: str) -> tuple[bytes, str | None]:
    """The bytes, and the layout if their form shows it."""
    value = _field(source, name)
    if value is None:
        raise InputError(f"expected an iris template, but it has no {name}")
    try:
        if isinstance(value, str | bytes):
            return base64.b64decode(value.strip(), validate=True), None
        # open-iris keeps a (row, column, part) array for each wavelet.
        bits = np.stack(value, axis=2) if isinstance(value, list | tuple) else np.asarray(value)
        rows, columns, *_ = bits.shape
    except ValueError as error:
        raise InputError(f"{name} is neither base64 nor arrays of bits: {error}") from error
    if bits.size == 0 or (bits.dtype != bool and not np.isin(bits, (0, 1)).all()):
        raise InputError(f"{name} must hold bits")
    return np.packbits(
        bits.astype(bool, copy=False)
    ).tobytes(), f"{rows}x{columns}x{bits.size // (rows * columns)}"


def eye(source: Any, layout: str | None) -> Eye:
    """An open-iris template: the object, its serialised dict, or the pipeline's whole result."""
    if isinstance(source, Mapping) and "iris_template" in source:
        if source.get("error") or source["iris_template"] is None:
            cause = _field(source.get("error"), "message") or source.get("error") or "it gave no template"
            raise InputError(f"the capture failed: {cause}")
        source = source["iris_template"]
    (code, shape), (mask, _) = _packed(source, "iris_codes"), _packed(source, "mask_codes")
    return shape or layout or _native.recognise_layout(len(code)), code, mask


def people(source: Iterable[Mapping[str, Any]] | Mapping[str, Any], layout: str | None) -> list[Person]:
    """One dict with `id`, `left` and `right`, or many."""
    found = []
    for index, given in enumerate([source] if isinstance(source, Mapping) else source):
        fields = (
            {str(name).lower(): value for name, value in given.items()} if isinstance(given, Mapping) else {}
        )
        misnamed = [
            name for name, value in fields.items() if name not in ("left", "right") and _is_eye(value)
        ]
        if fields.get("id") is None or misnamed:
            raise InputError(f"person {index} must be a dict with an id, and templates under left and right")
        eyes: list[Eye | None] = []
        for side in ("left", "right"):
            try:
                eyes.append(None if fields.get(side) is None else eye(fields[side], layout))
            except InputError as error:
                raise InputError(f"{fields['id']}, {side} eye: {error}") from None
        found.append((str(fields["id"]), (eyes[0], eyes[1])))
    return found


def _is_eye(value: Any) -> bool:
    return any(_field(value, name) is not None for name in ("iris_codes", "mask_codes", "iris_template"))


def settings(value: Any) -> str:
    """Settings as JSON, in which NumPy's numbers and arrays are welcome too."""
    return json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
