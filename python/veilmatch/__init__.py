"""Match irises and faces without any one machine seeing them.

`Registry`, `Gate` and `Login` run every role in this process, for trying and testing, and protect
nothing. `DedupClient`, `DoorSensor` and `LoginClient` talk to the real services.
"""

from ._casework import AuditEntry, Case
from ._dedup import Answer, Registry
from ._embeddings import read_embeddings
from ._errors import InputError, RefusedError, UnavailableError, VeilmatchError
from ._gate import Decision, DoorSensor, Gate
from ._inputs import read_people
from ._ipfe import InnerProductEncryption
from ._login import Login, LoginClient
from ._native import MasterKey
from ._station import ClusterStatus, DedupClient

__all__ = [
    "Answer",
    "AuditEntry",
    "Case",
    "ClusterStatus",
    "Decision",
    "DedupClient",
    "DoorSensor",
    "Gate",
    "InnerProductEncryption",
    "InputError",
    "Login",
    "LoginClient",
    "MasterKey",
    "RefusedError",
    "Registry",
    "UnavailableError",
    "VeilmatchError",
    "read_embeddings",
    "read_people",
]
