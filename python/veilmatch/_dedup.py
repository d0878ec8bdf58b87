"""Deduplication by irises and faces."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Unpack

from . import _inputs, _native
from ._inputs import People
from ._rules import Rules
from ._settings import settings
from ._waiting import interruptible

# Whole batches, and few enough that an interrupted call soon ends.
_AT_A_TIME = 256


@dataclass(frozen=True)
class Answer:
    """What became of one request."""

    id: str
    status: str
    """Such as `enrolled`, `duplicate`, `unique`, `verified`, `mismatch`, `rejected` or `refused`."""
    matches: list[str] | None = None
    """The ids that matched, where those are revealed."""
    reason: str | None = None
    """Why it was rejected or refused."""
    more_matches: int | None = None
    """How many more matched, where there are thousands and a reply cannot name them all."""
    has_more_matches: bool = False
    """Whether there are more matches than a courier's receipt could name."""


def _answers(call: Callable[[int, int], str], count: int) -> list[Answer]:
    """Asks for each run of `count` items, by its first index and its end."""
    answers: list[Answer] = []
    for first in range(0, count, _AT_A_TIME):
        run = interruptible(partial(call, first, min(first + _AT_A_TIME, count)))
        answers.extend(_parsed(run))
    return answers


def _parsed(answers: str) -> list[Answer]:
    return [Answer(**answer) for answer in json.loads(answers)]


def _read(reader: _native.Registry | _native.Station, people: People, options: str) -> _native.People:
    found = reader.read(_inputs.records(people), options)
    for warning in found.warnings():
        warnings.warn(warning, stacklevel=3)
    return found


class Registry:
    """The three parties in this process. It is for trying and testing, and protects nothing.

    `rules` are those of `veilmatch dedup run`: `threshold`, `rotations`, `eyes`, `sides`, `min_valid`,
    `min_overlap`, `mirror` and `paired_masks`. Without a `layout`, the first template's is taken.
    Faces match at the cosine `face_threshold` or above; give `face_length` too if the first people have none.
    A `profile` stands in for `model`, `layout` and `threshold`, or for those two. `invert_mask` and
    `ignore_eye_side` are those of `read_people`.
    """

    def __init__(
        self,
        layout: str | None = None,
        *,
        model: str | None = None,
        profile: _inputs.Path | None = None,
        invert_mask: bool | None = None,
        ignore_eye_side: bool = False,
        face_threshold: float | None = None,
        face_length: int | None = None,
        fuse: Literal["either", "both"] = "either",
        **rules: Unpack[Rules],
    ) -> None:
        faces = {"face_threshold": face_threshold, "face_length": face_length, "fuse": fuse}
        self._settings = settings(profile, model=model, layout=layout, faces=faces, **rules)
        self._reading = _inputs.to_json({"invert_mask": invert_mask, "ignore_eye_side": ignore_eye_side})
        self._native = _native.Registry(self._settings)

    def enroll(self, people: People, *, model: str | None = None) -> list[Answer]:
        """Checks each person against all who were enrolled before, and enrols those who are unique.

        A person is a dict with an `id` and any of: open-iris templates under `left` and `right`, and a raw
        embedding under `face`.
        """
        self._settings.check_model(model)
        found = _read(self._native, people, self._reading)
        return _answers(partial(self._native.enrol, found), len(found))

    def delete(self, id: str) -> bool:
        """Erases a person, and says whether there was one."""
        return self._native.delete(id)

    def __len__(self) -> int:
        return self._native.enrolled()
