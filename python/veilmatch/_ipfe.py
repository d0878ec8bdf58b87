"""Inner-product functional encryption."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _inputs, _native
from ._errors import InputError
from ._waiting import interruptible


def _integers(source: Any) -> NDArray[np.int32]:
    rows = (
        np.atleast_2d(source)
        if isinstance(source, np.ndarray) and source.dtype == np.int32
        else _inputs.table(source)
    )
    with np.errstate(invalid="ignore"):
        integers = np.ascontiguousarray(rows, np.int32)
    if integers.ndim != 2 or (integers is not rows and (integers != rows).any()):
        raise InputError("expected vectors of whole numbers within the bound")
    return integers


class InnerProductEncryption:
    """Lattice encryption in which the key for a vector y opens ⟨x, y⟩ of an encrypted x, and no more.

    Entries are whole numbers of either sign, within the bounds. `standard` is at least 128 bits
    against a quantum attacker, and `high` at least 192.
    """

    def __init__(
        self,
        length: int,
        message_bound: int = 1,
        key_bound: int = 1,
        level: Literal["standard", "high"] = "standard",
    ) -> None:
        if level not in ("standard", "high") or not all(
            0 < size < 2**32 for size in (length, message_bound, key_bound)
        ):
            raise InputError("the level is standard or high, and the length and bounds are positive")
        self._native = _native.Encryption(length, message_bound, key_bound, level == "high")

    def setup(self) -> tuple[_native.MasterKey, bytes]:
        """A new master key, and its public key."""
        return interruptible(self._native.setup)

    def encrypt(self, public_key: bytes, vectors: Any) -> bytes:
        """Encrypts one vector, or a table of up to 4,096 or more, depending on the parameters."""
        return self._native.encrypt(public_key, _integers(vectors))

    def key_for(self, master_key: _native.MasterKey, vector: Any) -> bytes:
        """The key that opens inner products with this vector."""
        return self._native.key_for(master_key, _integers(vector).ravel().tolist())

    def decrypt(self, key: bytes, ciphertext: bytes) -> list[int]:
        """The key's inner product with each encrypted vector."""
        return self._native.decrypt(key, ciphertext)
