"""Two-party matching of embeddings."""

from dataclasses import dataclass
from typing import Any, Literal

from . import _embeddings, _inputs, _native
from ._settings import settings
from ._waiting import interruptible


@dataclass(frozen=True)
class Decision:
    """What the verifier learns. It is true where any reference matches."""

    match: bool
    count: int | None
    """How many match, if that is revealed."""
    matches: list[int] | None
    """Which rows match, if that is revealed."""

    def __bool__(self) -> bool:
        return self.match


class Gate:
    """Sensor, holder and dealer in this process. It is for trying and testing, and protects nothing.

    `gallery` is an array, lists, or DeepFace or InsightFace results. Cosine *similarity* and dot match at
    or above `threshold`, and distances at or below it; for DeepFace's cosine distance D, pass 1 - D.
    `bound` limits an entry's size, by default to four times the gallery's largest. `matrix` is
    Mahalanobis's inverse covariance. If a `model` is named, each probe must name it too.

    `profile` is a file from `veilmatch calibrate --save`, or `"dlib"`. It stands in for the model, metric
    and threshold, and the gate then centres that model's raw embeddings itself.
    """

    def __init__(
        self,
        gallery: Any,
        *,
        profile: _inputs.Path | None = None,
        threshold: float | None = None,
        metric: Literal["cosine", "dot", "euclidean", "hamming", "mahalanobis"] | None = None,
        reveal: Literal["any", "count", "matches"] = "any",
        setup: Literal["dealer", "none"] = "dealer",
        bound: float | None = None,
        matrix: Any = None,
        model: str | None = None,
    ) -> None:
        self._settings = settings(profile, model=model, metric=metric, threshold=threshold)
        rows = _embeddings.table(gallery)
        scaling = _inputs.to_json({"bound": bound, "matrix": matrix})
        self._native = interruptible(lambda: _native.Gate(rows, self._settings, scaling, reveal, setup))

    def match(self, probe: Any, *, model: str | None = None) -> Decision:
        """Matches one embedding against the gallery."""
        self._settings.check_model(model)
        return Decision(*self._native.query(_embeddings.vector(probe)))


class DoorSensor:
    """The sensor of a real door. Only the door's verifier learns results."""

    def __init__(self, config: _inputs.Path, *, model: str | None = None) -> None:
        self._native = _native.Sensor(config, model)

    def probe(self, embedding: Any, agent: str = "agent") -> str:
        """Matches against an agent's references, and returns the id that the verifier reports under."""
        vector = _embeddings.vector(embedding)
        return interruptible(lambda: self._native.probe(agent, vector))

    def stock(self, queries: int, agent: str = "agent") -> int:
        """Fetches material for this many queries ahead of time, and returns how many it is ready for."""
        return interruptible(lambda: self._native.stock_up(agent, queries))
