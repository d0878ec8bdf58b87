"""A station of a real dedup cluster."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import batched, chain, count
from typing import Literal

from . import _inputs, _native
from ._casework import AuditEntry, Case
from ._dedup import _AT_A_TIME, Answer, _answers, _parsed, _read
from ._errors import InputError
from ._inputs import People
from ._settings import settings
from ._waiting import interruptible

_DAY = 24 * 3600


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


def _read_lines(path: _inputs.Path) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return [line for line in file if line.strip()]
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from None


def _write_lines(path: _inputs.Path, lines: list[str]) -> None:
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _unused_name(sealed: str) -> str:
    """Earlier receipts may be the only ones that hold the answers, so none is overwritten."""
    names = chain([f"{sealed}.receipts"], (f"{sealed}.{number}.receipts" for number in count(2)))
    return next(name for name in names if not os.path.exists(name))


def _with_offset(time: datetime | None) -> str | None:
    if time is not None and time.utcoffset() is None:
        raise InputError("a time needs its time zone")
    return None if time is None else time.isoformat()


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

    def enroll(self, people: People, *, anew: bool = False) -> list[Answer]:
        """Enrols those who are unique. Sending the same people again is safe.

        A duplicate opens a case. With `anew`, it takes people who were deleted, or found to be duplicates.
        """
        return self._ask("enrol-anew" if anew else "enrol", people)

    def check(self, people: People) -> list[Answer]:
        """Says `unique` or `duplicate`, and stores nothing."""
        return self._ask("check", people)

    def verify(self, people: People) -> list[Answer]:
        """Compares each person with the record of their id alone: `verified` or `mismatch`."""
        return self._ask("verify", people)

    def replace(self, people: People) -> list[Answer]:
        """Puts new templates in place of each id's, unless they match someone else."""
        return self._ask("replace", people)

    def import_(self, people: People, *, anew: bool = False) -> list[Answer]:
        """Loads people who are known to be distinct, without searching."""
        return self._ask("import-anew" if anew else "import", people)

    def delete(self, *ids: str) -> list[Answer]:
        """Erases people: `deleted` or `absent`."""
        return _answers(lambda first, end: self._native.delete(list(ids[first:end])), len(ids))

    def status(self) -> ClusterStatus:
        """Asks all three nodes how they stand."""
        return ClusterStatus(**json.loads(interruptible(self._native.status)))

    def forget(self, *ids: str) -> list[Answer]:
        """Erases the ids of deleted people from the audit log."""
        return _answers(lambda first, end: self._native.forget(list(ids[first:end])), len(ids))

    def cases(self) -> Iterator[Case]:
        """Its organisation's open cases, oldest first, with whom each matched."""
        after = None
        while page := json.loads(interruptible(partial(self._native.cases, after))):
            yield from map(Case._of, page)
            after = page[-1]["case"]

    def write_cases(self, path: _inputs.Path) -> int:
        """Writes them to a new CSV file for a reviewer to fill in, and returns how many there are."""
        return interruptible(partial(self._native.write_cases, path))

    def decide(self, case: Case | str, finding: Literal["same", "different"], *, reason: str) -> Answer:
        """Decides a case, or that of an id: `closed`, `enrolled`, or `duplicate` of someone newer."""
        name = case.case if isinstance(case, Case) else case
        [answer] = self._decide([{"case": name, "finding": finding, "reason": reason}])
        return answer

    def decide_from(self, path: _inputs.Path) -> list[Answer]:
        """Decides each case that has a decision in the file of `write_cases`, as CSV or an Excel workbook."""
        return self._decide(json.loads(self._native.read_review(path)))

    def _decide(self, rulings: list[dict[str, str]]) -> list[Answer]:
        return _answers(lambda first, end: self._native.decide(json.dumps(rulings[first:end])), len(rulings))

    def audit(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        station: str | None = None,
        id: str | None = None,
    ) -> Iterator[AuditEntry]:
        """The audit log. By its end, the chain has been checked against all three nodes."""
        wanted = {"since": _with_offset(since), "until": _with_offset(until), "station": station, "id": id}
        cursor = _native.AuditCursor(json.dumps(wanted))
        while (entries := json.loads(interruptible(partial(self._native.audit, cursor)))) is not None:
            yield from map(AuditEntry._of, entries)

    def seal(self, people: People, path: _inputs.Path, *, days: int = 14) -> list[Answer]:
        """Seals enrolments into a new file, offline, to the keys that `status` last saw."""
        if not 1 <= days <= 30:
            raise InputError("requests may stay valid for 1 to 30 days")
        self._native.check_model(self._settings)
        found = _read(self._native, people, self._reading)
        answers, lines = interruptible(partial(self._native.seal, "enrol", found, days * _DAY))
        _write_lines(path, lines)
        return _parsed(answers)

    def submit(self, path: _inputs.Path, *, receipts: _inputs.Path | None = None) -> list[Answer]:
        """Sends a sealed file. Other stations' answers go to a new file: `receipts`, or `path`.receipts."""
        receipts = receipts or _unused_name(os.fspath(path))
        if os.path.exists(receipts):
            raise InputError(f"{receipts}: it exists already, and is left as it is")
        answers: list[Answer] = []
        carried: list[str] = []
        try:
            for lines in batched(_read_lines(path), _AT_A_TIME, strict=False):
                run, sealed = interruptible(partial(self._native.carry, list(lines)))
                answers.extend(_parsed(run))
                carried.extend(sealed)
        finally:
            if carried:
                _write_lines(receipts, carried)
        return answers

    def receipts(self, path: _inputs.Path) -> list[Answer]:
        """Reads this station's answers in a courier's file of receipts, offline."""
        answers = _parsed(self._native.open_receipts(_read_lines(path)))
        if not answers:
            raise InputError(f"{path}: it has no receipt for this station")
        return answers
