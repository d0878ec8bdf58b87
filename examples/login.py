"""An application that signs people in with a real login server's tokens. Needs `pyjwt[crypto]`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jwt
import numpy as np
import veilmatch

COMMAND = [sys.executable, "-m", "veilmatch", "login"]


def signed_in_as(token: str, keys: jwt.PyJWKSet) -> str:
    """All that the application has to do."""
    key = keys[jwt.get_unverified_header(token)["kid"]]
    return str(jwt.decode(token, key, algorithms=["EdDSA"], issuer="localhost")["sub"])


def main(folder: Path) -> None:
    operator, device = (veilmatch.LoginClient(folder / name) for name in ("operator.toml", "client.toml"))
    keys = jwt.PyJWKSet.from_dict(device.token_keys())
    owner, noise, stranger = np.random.default_rng(1).normal(size=(3, 512))
    device.enroll("account-1", operator.invite("account-1"), folder / "device.key", owner)
    for who, face in {"owner": owner + 0.5 * noise, "stranger": stranger}.items():
        token = device.verify(folder / "device.key", face)
        print(f"{who}: signed in as {signed_in_as(token, keys)}" if token else f"{who}: refused")


with TemporaryDirectory() as scratch:
    subprocess.run(
        [*COMMAND, "init", scratch, "--length=512", "--threshold=0.6"], check=True, capture_output=True
    )
    with subprocess.Popen(
        [*COMMAND, "serve", "--config", f"{scratch}/server.toml"], stderr=subprocess.PIPE
    ) as server:
        try:
            # Its first log line says that it is listening.
            if server.stderr is None or b"listening" not in server.stderr.readline():
                sys.exit("the server did not start; is port 7600 in use?")
            main(Path(scratch))
        finally:
            server.terminate()
