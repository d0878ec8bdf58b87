"""Login by face or iris."""

import json
from typing import Any, Literal, Unpack

from . import _embeddings, _inputs, _native
from ._rules import Rules
from ._settings import settings
from ._waiting import interruptible

Scheme = Literal["ristretto", "pairing", "lattice"]


def _capture(sample: Any, policy: dict[str, Any], invert_mask: bool | None) -> Any:
    if "iris" in policy:
        return _inputs.eye(sample, policy["iris"]["layout"], invert_mask)
    return _embeddings.vector(sample)


class Login:
    """Device and server in this process. It is for trying and testing, and protects nothing.

    `ristretto` and `pairing` take an embedding, and the least cosine *similarity* as `threshold`.
    `lattice` takes an open-iris template, with the `layout`, `invert_mask` and rules of `Registry`.

    `profile` is a file from `veilmatch calibrate --save`, or `"dlib"`. It stands in for the model, layout
    and threshold, and the device then centres that model's raw embeddings itself.
    """

    def __init__(
        self,
        template: Any,
        *,
        profile: _inputs.Path | None = None,
        scheme: Scheme | None = None,
        layout: str | None = None,
        model: str | None = None,
        invert_mask: bool | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        self._invert_mask = invert_mask
        self._settings = settings(profile, model=model, layout=layout, **rules)
        capture: Any
        if _native.Login.takes_irises(self._settings, scheme):
            capture = _inputs.eye(template, self._settings.layout(), invert_mask)
        else:
            capture = _embeddings.vector(template)
        self._native = interruptible(lambda: _native.Login(self._settings, scheme, capture))
        self._policy = json.loads(self._native.policy())

    def verify(self, probe: Any, *, model: str | None = None) -> bool:
        """Logs in once, and says whether that was accepted."""
        self._settings.check_model(model)
        return self._native.attempt(_capture(probe, self._policy, self._invert_mask))


class LoginClient:
    """A device of a real login server or, with an operator's configuration, its operator."""

    def __init__(
        self, config: _inputs.Path, *, model: str | None = None, invert_mask: bool | None = None
    ) -> None:
        self._invert_mask = invert_mask
        self._native = _native.LoginClient(config)
        self._model = model

    def enroll(
        self, account: str, token: str, device: _inputs.Path, template: Any, *, scheme: Scheme | None = None
    ) -> None:
        """Enrols with a token from `invite`, and writes the device's key to the new file `device`."""
        policy = json.loads(interruptible(lambda: self._native.policy(None)))
        capture = _capture(template, policy, self._invert_mask)
        interruptible(lambda: self._native.enrol((account, token), device, capture, self._model, scheme))

    def verify(self, device: _inputs.Path, probe: Any) -> str | None:
        """Logs in. Returns the server's signed token, or None if the sample does not match."""
        capture = _capture(probe, json.loads(self._native.policy(device)), self._invert_mask)
        return interruptible(lambda: self._native.verify(device, capture, self._model))

    def token_keys(self) -> dict[str, Any]:
        """The keys that check the server's tokens, as a JWK set."""
        keys: dict[str, Any] = json.loads(interruptible(self._native.token_keys))
        return keys

    def _change(self, account: str, change: str) -> str:
        return interruptible(lambda: self._native.change(account, change)) or ""

    def invite(self, account: str) -> str:
        """As an operator, gets a token that enrols the account once, within a week."""
        return self._change(account, "invite")

    def unlock(self, account: str) -> None:
        """As an operator, clears an account's failed attempts."""
        self._change(account, "unlock")

    def revoke(self, account: str) -> None:
        """As an operator, refuses an account's logins until it enrols again."""
        self._change(account, "revoke")

    def delete(self, account: str) -> None:
        """As an operator, erases an account."""
        self._change(account, "delete")
