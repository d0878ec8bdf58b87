import json

import numpy as np
import pytest
import veilmatch
from veilmatch import DedupClient, DoorSensor, InputError, LoginClient, RefusedError, UnavailableError

FACES = np.random.default_rng(1).normal(size=(3, 128))


def statuses(answers):
    return [answer.status for answer in answers]


def test_a_station(command, serve, port):
    command(f"dedup init . --local --layout 8x128x2 --base-port {port} --model first")
    command("synth iris --layout 8x128x2 --people 3 --duplicates 1 -o people.jsonl")
    people = veilmatch.read_people("people.jsonl", layout="8x128x2")
    with pytest.raises(UnavailableError, match="Sending again is safe"):
        DedupClient("client.toml", timeout=0, model="first").enroll(people)
    with pytest.raises(InputError, match="from the model"):
        DedupClient("client.toml", model="second").enroll(people)

    for node in "123":
        serve("dedup", f"node{node}.toml")
    client = DedupClient("client.toml", model="first")
    assert sorted(statuses(client.enroll(people))) == ["duplicate", "enrolled", "enrolled"]
    answers = client.verify(people[0]) + client.replace(people[0]) + client.delete(people[0]["id"])
    assert statuses(answers + client.check(people[0]) + client.import_(people[0], anew=True)) == [
        "verified",
        "replaced",
        "deleted",
        "unique",
        "enrolled",
    ]
    assert client.status().enrolled == 2


def test_a_sensor(command, serve, port):
    np.save("staff.npy", FACES[:2])
    terms = "--gallery staff.npy --metric cosine --threshold 0.8 --model first"
    command(f"gate init . --local --base-port {port} {terms}")
    *_, verifier = [serve("gate", f"{role}.toml") for role in ("dealer", "agent", "verifier")]
    with pytest.raises(InputError, match="from the model"):
        DoorSensor("sensor.toml", model="second").probe(FACES[0])
    sensor = DoorSensor("sensor.toml", model="first")
    assert sensor.stock(2) == 2
    for face, expected in [(FACES[1], True), (FACES[2], False)]:
        session, event = sensor.probe(face), json.loads(verifier.stdout.readline())
        assert (event["session"], event["match"]) == (session, expected)


def test_a_device_and_its_operator(command, serve, port):
    command(f"login init . --length 128 --threshold 0.8 --address 127.0.0.1:{port}")
    serve("login", "server.toml")
    operator, device = LoginClient("operator.toml"), LoginClient("client.toml")
    device.enroll("account-1", operator.invite("account-1"), "device.key", FACES[0], scheme="pairing")
    assert [device.verify("device.key", FACES[1]) for _ in range(5)] == [None] * 5
    for change, cause in [(operator.unlock, "locked"), (operator.revoke, None), (operator.delete, "revoked")]:
        if cause:
            with pytest.raises(RefusedError, match=cause):
                device.verify("device.key", FACES[0])
        else:
            assert device.verify("device.key", FACES[0]).count(".") == 2
        change("account-1")
