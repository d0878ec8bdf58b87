"""A whole programme, from photographs and spreadsheets to the audit log."""

import csv
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from test_faces import drawn_face
from veilmatch import DedupClient, InputError, RefusedError

FACES = np.random.default_rng(1).normal(size=(2, 128))


def statuses(answers):
    return [answer.status for answer in answers]


@pytest.fixture
def stations(command, serve, port):
    command(f"dedup init . --local --profile dlib --base-port {port}")
    members = {
        "north": ("north", "enrol,administer"),
        "south": ("south", "enrol"),
        "south-review": ("south", "review,audit"),
        "east": ("east", "enrol"),
        "courier": ("east", "nothing"),
    }
    with open("cluster.toml", "a") as cluster:
        for name, (organisation, may) in members.items():
            cluster.write(
                command(f"dedup init {name} --station {name} --organisation {organisation} --may {may}")
            )
    for name in members:
        shutil.copy("cluster.toml", name)
    for node in "123":
        serve("dedup", f"node{node}.toml")
    return [DedupClient(f"{name}/client.toml") for name in members]


def photographed(command, id, **features):
    drawn_face(**features).save(f"{id}.jpg")
    Path(f"{id}.csv").write_text(f"id,photo\n{id},{id}.jpg\n")
    command(f"embed {id}.csv -o {id}.jsonl")
    return json.loads(Path(f"{id}.jsonl").read_text().splitlines()[-1])


def test_three_organisations_run_a_programme(command, stations):
    north, south, reviewer, east, courier = stations
    known = [photographed(command, "1"), {"id": "2", "face": FACES[1]}]
    assert statuses(north.enroll(known)) == ["enrolled", "enrolled"]
    newcomers = [photographed(command, "00123", eye_gap=43), {"id": "7", "face": FACES[1]}]
    assert statuses(south.enroll(newcomers)) == ["duplicate", "duplicate"]
    twin, cheat = reviewer.cases()
    assert (twin.id, twin.station, twin.matches) == ("00123", "south", ["north/1"])
    assert twin.expires - twin.opened == timedelta(days=90)
    with pytest.raises(RefusedError, match="review"):
        list(south.cases())

    assert reviewer.write_cases("cases.csv") == 2
    headings, first, second = csv.reader(Path("cases.csv").read_text("utf-8-sig").splitlines())
    workbook = openpyxl.Workbook()
    for row in (headings, [first[0], 123, *first[2:6], "different", "twins, seen together"], second):
        workbook.active.append(row)
    workbook.save("reviewed.xlsx")
    assert [(answer.id, answer.status) for answer in reviewer.decide_from("reviewed.xlsx")] == [
        ("00123", "enrolled")
    ]
    with pytest.raises(InputError, match="needs a reason"):
        reviewer.decide(cheat, "same", reason=" ")
    assert reviewer.decide(cheat, "same", reason="one woman").status == "closed"

    assert statuses(north.delete("2") + north.enroll(known)) == ["deleted", "enrolled", "refused"]
    assert statuses(north.forget("2")) == ["forgotten"]

    east.status()
    assert statuses(east.seal({"id": "1", "face": FACES[0]}, "camp.sealed")) == ["sealed"]
    assert statuses(courier.submit("camp.sealed")) == ["done"]
    assert statuses(east.receipts("camp.sealed.receipts")) == ["enrolled"]
    assert statuses(north.enroll(known[1], anew=True)) == ["enrolled"]

    entries = [entry for entry in reviewer.audit() if entry.operation not in ("members", "rules")]
    assert [(entry.station, entry.operation, entry.id, entry.outcome) for entry in entries] == [
        ("north", "enroll", "north/1", "enrolled"),
        ("north", "enroll", None, "enrolled"),
        ("south", "enroll", "00123", "duplicate"),
        ("south", "enroll", "7", "duplicate"),
        ("south-review", "decide", "00123", "enrolled"),
        ("south-review", "decide", "7", "closed"),
        ("north", "delete", None, "deleted"),
        ("north", "forget", None, "forgotten"),
        ("east", "enroll", "east/1", "enrolled"),
        ("north", "enroll", "north/2", "enrolled"),
    ]
    assert [entry.reason for entry in reviewer.audit(id="00123")] == [None, "twins, seen together"]
    assert list(reviewer.audit(since=datetime.now(UTC) + timedelta(hours=1))) == []
