"""What a reviewer and an auditor are given."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self


@dataclass(frozen=True)
class Case:
    """A duplicate that waits for a reviewer."""

    id: str
    station: str
    opened: datetime
    matches: list[str]
    expires: datetime
    """When the nodes erase it, if nobody has decided it."""
    case: str
    """A token that names this case with these matches."""
    has_more_matches: bool = False
    """Whether it matched more people than a case can name."""

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        times: dict[str, Any] = {name: datetime.fromisoformat(fields[name]) for name in ("opened", "expires")}
        return cls(**fields | times)


@dataclass(frozen=True)
class AuditEntry:
    """One thing that was done."""

    number: int
    time: datetime
    operation: str
    outcome: str
    station: str | None = None
    organisation: str | None = None
    id: str | None = None
    detail: str | None = None
    reason: str | None = None
    erased: bool = False
    """Whether it had an id, which has been erased."""

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        times: dict[str, Any] = {"time": datetime.fromisoformat(fields["time"])}
        return cls(**fields | times)
