"""Handing a job's keywords to Rust, which alone decides what they mean."""

from typing import Any

from . import _inputs, _native


def settings(
    profile: _inputs.Path | None,
    *,
    model: str | None,
    layout: str | None = None,
    metric: str | None = None,
    threshold: float | None = None,
    faces: dict[str, Any] | None = None,
    **rules: Any,
) -> _native.Settings:
    """A profile, or what it stands in for. `rules` are the others that irises have, and `faces` dedup's."""
    stated = {"model": model, "layout": layout, "metric": metric, "threshold": threshold}
    return _native.Settings(profile, _inputs.to_json(stated | (faces or {}) | {"rules": rules or None}))
