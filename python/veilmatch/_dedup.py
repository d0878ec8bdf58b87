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


@dataclass(frozen=True)
class ClusterStatus:
    """How the three nodes stand."""

    ready: bool
    epoch: int
    step: int
    refreshing: bool
    problems: list[str]
    enrolled: int | None = None
    """Only an administrator is told."""
    reseal_before: str | None = None
    """What a station sealed without having heard from the cluster since then must be sealed again."""


def _answers(call: Callable[[int, int], str], count: int) -> list[Answer]:
    """Asks for each run of `count` items, by its first index and its end."""
    answers: list[Answer] = []
    for first in range(0, count, _AT_A_TIME):
        run = interruptible(partial(call, first, min(first + _AT_A_TIME, count)))
        answers.extend(Answer(**answer) for answer in json.loads(run))
    return answers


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


class DedupClient:
    """A station of a real cluster. Calls raise `UnavailableError` after `timeout` seconds without one.

    A `profile` stands in for `model`, and must be the cluster's. `invert_mask` and `ignore_eye_side` are
    those of `read_people`.
    """

    def __init__(
        self,
        config: _inputs.Path,
        *,
        timeout: float = 30,
        model: str | None = None,
        profile: _inputs.Path | None = None,
        invert_mask: bool | None = None,
        ignore_eye_side: bool = False,
    ) -> None:
        self._settings = settings(profile, model=model)
        self._native = _native.Station(config, timeout, self._settings)
        self._reading = _inputs.to_json({"invert_mask": invert_mask, "ignore_eye_side": ignore_eye_side})

    def _ask(self, operation: str, people: People) -> list[Answer]:
        self._native.check_model(self._settings)
        found = _read(self._native, people, self._reading)
        return _answers(partial(self._native.ask, operation, found), len(found))

    def enroll(self, people: People) -> list[Answer]:
        """Enrols those who are unique. Sending the same people again is safe."""
        return self._ask("enrol", people)

    def check(self, people: People) -> list[Answer]:
        """Says `unique` or `duplicate`, and stores nothing."""
        return self._ask("check", people)

    def verify(self, people: People) -> list[Answer]:
        """Compares each person with the record of their id alone: `verified` or `mismatch`."""
        return self._ask("verify", people)

    def replace(self, people: People) -> list[Answer]:
        """Puts new templates in place of each id's, unless they match someone else."""
        return self._ask("replace", people)

    def import_(self, people: People) -> list[Answer]:
        """Loads people who are known to be distinct, without searching."""
        return self._ask("import", people)

    def delete(self, *ids: str) -> list[Answer]:
        """Erases people: `deleted` or `absent`."""
        return _answers(lambda first, end: self._native.delete(list(ids[first:end])), len(ids))

    def status(self) -> ClusterStatus:
        """Asks all three nodes how they stand."""
        return ClusterStatus(**json.loads(interruptible(self._native.status)))
