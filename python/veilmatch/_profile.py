"""A model's settings, as `veilmatch calibrate --save` writes them."""

import json
import os
from dataclasses import dataclass
from typing import Self

from . import _native
from ._errors import InputError


@dataclass(frozen=True)
class Profile:
    """Faces have a `length` and a `metric`, and irises a `layout`."""

    model: str | None
    layout: str | None
    length: int | None
    metric: str | None
    threshold: float
    centre: list[float] | None

    @classmethod
    def read(cls, source: str | os.PathLike[str], **replaced: object) -> Self:
        """Reads a file, or the built-in `"dlib"`. It stands in for the `replaced` arguments."""
        given = [name for name, value in replaced.items() if value is not None]
        if given:
            raise InputError(f"a profile stands in for {' and '.join(given)}; give one or the other")
        fields = json.loads(_native.read_profile(source))
        del fields["format"]
        return cls(**fields)
