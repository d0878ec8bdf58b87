"""The keyword arguments that say when irises match."""

from typing import Literal, TypedDict


class Rules(TypedDict, total=False):
    """Those of `veilmatch dedup run`, with its defaults."""

    threshold: float
    """Eyes match where differing bits over common bits is strictly below this."""
    rotations: int
    """How many columns an eye is turned each way."""
    eyes: Literal["either", "both"]
    """How many eyes must match."""
    sides: Literal["any", "same"]
    """Whether left is compared with right too."""
    min_valid: float
    """An eye with a smaller share of valid bits is refused."""
    min_overlap: float
    """A rotation with a smaller share of common bits never matches."""
    mirror: bool
    """Whether the mirror image is tried too."""
    paired_masks: bool
    """Whether one mask bit stands for each real/imaginary pair."""
