"""What can go wrong."""


class VeilmatchError(Exception):
    """The base of every error that veilmatch raises."""


class InputError(VeilmatchError, ValueError):
    """A template, a setting or a file is not usable. The message says which, and why."""


class UnavailableError(VeilmatchError, ConnectionError):
    """A service cannot be reached, or cannot work just now. Calling again is safe."""


class RefusedError(VeilmatchError):
    """A service said no: the caller is unknown, not allowed, locked out or revoked."""
