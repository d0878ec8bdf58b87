"""Handing embeddings to the reader that the command uses, which alone decides what they mean."""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError
from ._waiting import interruptible

Table = NDArray[np.floating[Any]]
_Path = str | os.PathLike[str]


@overload
def read_embeddings(
    path: _Path,
    *,
    id_column: str | int | None = None,
    vector_columns: str | int | None = None,
    return_ids: Literal[False] = False,
) -> Table: ...


@overload
def read_embeddings(
    path: _Path,
    *,
    id_column: str | int | None = None,
    vector_columns: str | int | None = None,
    return_ids: Literal[True],
) -> tuple[Table, list[str] | None]: ...


def read_embeddings(
    path: _Path,
    *,
    id_column: str | int | None = None,
    vector_columns: str | int | None = None,
    return_ids: bool = False,
) -> Table | tuple[Table, list[str] | None]:
    """Reads npy, npz, Parquet, CSV, TSV, JSON or JSON Lines as a table with a vector in each row.

    `id_column` and `vector_columns` are the command's options of those names. With `return_ids`, the
    table comes with each row's id, or with None if the file has no ids.
    """
    options = [None if option is None else str(option) for option in (id_column, vector_columns)]
    rows, ids, remarks = interruptible(lambda: _native.embeddings_in_file(path, *options))
    _warn(remarks)
    return (rows, ids) if return_ids else rows


def table(source: Any) -> Table:
    """One vector or many as a C-ordered table. An array that is one already is not copied."""
    array = _numbers(source)
    if array is None:
        rows, _, remarks = _native.embeddings_in_text(_text(source))
        _warn(remarks)
        return rows
    if array.size == 0:
        raise InputError("there is no embedding; perhaps no face was found")
    precision = np.float32 if array.dtype == np.float32 else np.float64
    rows = np.require(array.reshape(_native.table_shape(array.shape)), precision, ["C", "A"])
    _native.check_edges(rows)
    return rows


def vector(source: Any) -> NDArray[np.float64]:
    """Exactly one embedding."""
    rows = table(source)
    if len(rows) != 1:
        raise InputError(f"expected one embedding, not {len(rows)}; perhaps several faces were found")
    return np.asarray(rows[0], np.float64)


def _warn(remarks: list[str]) -> None:
    for remark in remarks:
        warnings.warn(remark, skip_file_prefixes=(os.path.dirname(__file__),), stacklevel=2)


def _numbers(source: Any) -> NDArray[Any] | None:
    """The source as an array, if it is nothing but numbers."""
    if isinstance(source, Mapping):
        return None
    if _is_data_frame(source) and any(isinstance(name, str) for name in source.columns):
        return None
    try:
        array = np.asarray(source)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _is_data_frame(source: Any) -> bool:
    # InsightFace's faces answer None to any name.
    return callable(getattr(source, "to_csv", None)) and hasattr(source, "columns")


def _text(source: Any) -> str:
    """The source as the file that it would be saved as."""
    if _is_data_frame(source):
        return str(source.map(_listed).to_csv(index=False))
    text = json.dumps(source, default=_plain, skipkeys=True)
    if not text.startswith(("[", "{")):
        raise InputError(f"expected embeddings, not {type(source).__name__}")
    return text


def _listed(value: Any) -> Any:
    return value.tolist() if callable(getattr(value, "tolist", None)) else value


def _plain(value: Any) -> Any:
    """What JSON has for a value that it does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "embedding"):
        return {"embedding": value.embedding}
    # A face that was cropped for the model may come with its embedding, and is too large to write out.
    if isinstance(value, np.ndarray) and value.ndim == 3 and min(value.shape) > 1:
        return f"an array of shape {value.shape}"
    listed = _listed(value)
    return type(value).__name__ if listed is value else listed
