"""Irises go through the command's reader, from files and from memory."""

import base64
import json
import subprocess
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import veilmatch
from veilmatch import InputError, Registry

SAMPLE = Path(__file__).parents[2] / "samples/synthetic-irises.jsonl"
PEOPLE = veilmatch.read_people(SAMPLE)
EYE = PEOPLE[0]["left"]
PROFILE = "format = 'veilmatch-profile-1'\nmodel = 'mine'\nlayout = '16x256x4'\nthreshold = {}\n"


def statuses(registry: Registry, people: Any) -> list[str]:
    return [answer.status for answer in registry.enroll(people)]


def result(side: str, eye: Any = EYE) -> dict[str, Any]:
    return {"error": None, "iris_template": eye, "metadata": {"eye_side": side, "score": np.nan}}


def with_noise_mask(seed: int) -> dict[str, Any]:
    """As Masek's code gives it: 1 marks the noise, whose bits are the same for everyone."""
    fill, iris = (np.random.default_rng(each).random((20, 240, 2)) < 0.5 for each in (0, seed))
    noise = np.zeros((20, 240, 2), bool)
    noise[:, :108] = True
    return {"iris_codes": np.where(noise, fill, iris), "mask_codes": noise}


def test_many_people_come_back_as_they_were_written(tmp_path: Path) -> None:
    people = [{**PEOPLE[number % len(PEOPLE)], "id": str(number)} for number in range(300)]
    del people[7]["left"]
    (tmp_path / "people.json").write_text(json.dumps(people))
    assert veilmatch.read_people(tmp_path / "people.json") == people


def test_a_folder_names_a_person(tmp_path: Path) -> None:
    for person in PEOPLE[:2]:
        (tmp_path / person["id"]).mkdir()
        for side in ("left", "right"):
            (tmp_path / person["id"] / f"{side}.json").write_text(json.dumps(person[side]))
    assert veilmatch.read_people(tmp_path) == PEOPLE[:2]
    assert [person["id"] for person in veilmatch.read_people(tmp_path, id_from="file")][:2] == [
        "left",
        "right",
    ]


def test_a_result_is_filed_under_the_side_that_it_states() -> None:
    people = [{"id": "a", "right": EYE}, {"id": "b", **result("right")}]
    assert statuses(Registry(sides="same"), people) == ["enrolled", "duplicate"]
    assert statuses(Registry(sides="same", ignore_eye_side=True), people) == ["enrolled", "enrolled"]


def test_an_inverted_mask_is_named_and_can_be_inverted(tmp_path: Path) -> None:
    people = [{"id": number, "left": with_noise_mask(seed)} for number, seed in enumerate([1, 2, 1])]
    with pytest.raises(InputError, match="1, left eye: the mask may be inverted"):
        Registry().enroll(people)
    expected = ["enrolled", "enrolled", "duplicate"]
    assert statuses(Registry(invert_mask=True), people) == expected
    path = tmp_path / "masek.json"
    path.write_text(json.dumps(people, default=lambda bits: base64.b64encode(np.packbits(bits)).decode()))
    inverted = veilmatch.read_people(path, layout="20x240x2", invert_mask=True)
    assert statuses(Registry("20x240x2"), inverted) == expected


def test_ids_and_other_fields_may_be_of_any_type() -> None:
    ids = [uuid.UUID(int=1), np.int64(7), 10**30]
    people = [{"id": id, "left": EYE, "right": np.nan, "photo": np.zeros((4, 4))} for id in ids]
    assert [answer.id for answer in Registry().enroll(people)] == [str(id) for id in ids]


BITS = np.ones((4, 64, 2), bool)


@pytest.mark.parametrize(
    ("person", "cause"),
    [
        ({"id": "a", "left": result("right")}, "a, left eye: it stands as the left eye"),
        ({"id": "a", "left": EYE, "Left": EYE}, "given twice"),
        ({"id": "a", "left": EYE, "more": [SimpleNamespace(**EYE)]}, "holds a template"),
        ({"id": np.nan, "left": EYE}, "person 0: the person has no"),
        ({"id": "a", "left": {"iris_codes": BITS, "mask_codes": BITS.reshape(8, 32, 2)}}, "differ in shape"),
        ({"id": "a", "left": {"iris_codes": BITS.tolist(), "mask_codes": BITS.tolist()}}, "must be base64"),
        ({"id": "a", "left": {"iris_codes": BITS.T, "mask_codes": BITS.T * 2}}, "must hold bits"),
        ({"id": "a", "left": dict.fromkeys(EYE, BITS.reshape(4, 2, 64))}, "too few for 15 rotations"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(person: dict[str, Any], cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        Registry().enroll(person)


def test_a_profile_stands_in_for_the_settings(command: Callable[[str], Any]) -> None:
    Path("usual").write_text(PROFILE.format(0.345))
    Path("strict").write_text(PROFILE.format(0.01))
    assert "duplicate" in statuses(Registry(profile="usual"), PEOPLE)
    assert "duplicate" not in statuses(Registry(profile="strict"), PEOPLE)
    command("dedup init . --local --profile usual")
    veilmatch.DedupClient("client.toml", profile="usual")
    for call, cause in [
        (lambda: veilmatch.DedupClient("client.toml", profile="dlib"), "is not the cluster's"),
        (lambda: Registry(profile="usual", threshold=0.3), "stands in for"),
        (lambda: Registry(profile="usual").enroll(PEOPLE, model="theirs"), "from the model"),
        (lambda: veilmatch.DedupClient("client.toml", profile="strict"), "threshold is 0.01"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_registry_refuses_work_that_will_not_fit() -> None:
    script = f"""
import resource, veilmatch
person = veilmatch.read_people({str(SAMPLE)!r})[0]
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
veilmatch.Registry().enroll([person] * 10_000)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "InputError: holding three parties' shares of 10000 people: this needs 4." in ended.stderr
