"""Faces in dedup, and from photographs to a file of people."""

import json
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import veilmatch
from PIL import Image, ImageDraw, ImageFilter
from veilmatch import photos


def captures():
    rng = np.random.default_rng(1)
    first, second = rng.normal(size=(2, 128))
    again = first + 0.3 * rng.normal(size=128)
    return [
        {"id": "a", "face": first},
        {"id": "b", "face": second.astype(np.float32)},
        {"id": "c", "face": list(again)},
    ]


def test_a_registry_finds_a_face_again():
    answers = veilmatch.Registry(face_threshold=0.6).enroll(captures())
    assert [answer.matches for answer in answers] == [[], [], ["a"]]
    with pytest.raises(veilmatch.InputError, match="need a cosine threshold"):
        veilmatch.Registry().enroll(captures())
    with pytest.raises(veilmatch.InputError, match="one or the other"):
        veilmatch.Registry(profile="dlib", face_threshold=0.6)


def test_a_cluster_finds_a_face_again(command, serve, port):
    command(f"dedup init . --local --profile dlib --base-port {port}")
    for node in (1, 2, 3):
        serve("dedup", f"node{node}.toml")
    answers = veilmatch.DedupClient("client.toml", profile="dlib").enroll(captures())
    assert [answer.status for answer in answers] == ["enrolled", "enrolled", "duplicate"]


def drawn_face(width=300, eye_gap=42):
    """A drawing that the detector takes for a face."""
    image = Image.new("RGB", (300, 360), (200, 205, 210))
    draw = ImageDraw.Draw(image)
    draw.ellipse((55, 25, 245, 220), fill=(50, 35, 30))
    draw.ellipse((62, 60, 238, 310), fill=(215, 170, 140))
    for side in (-1, 1):
        x = 150 + side * eye_gap
        draw.ellipse((x - 25, 140, x + 25, 178), fill=(175, 130, 105))
        draw.line((x - 24, 136, x + 24, 136), fill=(60, 40, 30), width=8)
        draw.ellipse((x - 17, 152, x + 17, 168), fill=(235, 230, 225))
        draw.ellipse((x - 8, 151, x + 8, 168), fill=(40, 30, 25))
        draw.line((150 + side * 10, 165, 150 + side * 19, 215), fill=(185, 140, 112), width=6)
    draw.ellipse((130, 212, 170, 226), fill=(130, 90, 70))
    draw.ellipse((115, 248, 185, 266), fill=(150, 75, 70))
    return image.filter(ImageFilter.GaussianBlur(2.5)).resize((width, width * 6 // 5))


def distance(first, second):
    return np.linalg.norm(np.subtract(first, second))


def test_a_photograph_is_turned_as_its_exif_data_says(tmp_path):
    drawn_face(1500).save(tmp_path / "upright.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    drawn_face(1500).rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif)
    assert distance(photos.embed(tmp_path / "upright.jpg"), photos.embed(tmp_path / "turned.jpg")) < 0.1


def test_sixteen_bits_of_grey_give_the_face_that_eight_do(tmp_path):
    grey = drawn_face().convert("L")
    grey.save(tmp_path / "8.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "16.png")
    assert distance(photos.embed(tmp_path / "8.png"), photos.embed(tmp_path / "16.png")) < 0.15


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    drawn_face().save(folder / "a.png")
    drawn_face(400).save(folder / "a-again.jpg")
    drawn_face(60).save(folder / "small.png")
    Image.new("RGB", (200, 200), "grey").save(folder / "wall.png")
    pair = Image.new("RGB", (600, 360))
    for left in (0, 300):
        pair.paste(drawn_face(), (left, 0))
    pair.save(folder / "pair.png")
    (folder / "cut.jpg").write_bytes((folder / "a-again.jpg").read_bytes()[:2000])
    (folder / "text.jpg").write_text("no picture")
    return folder


def lines(text):
    return {line["id"]: line for line in map(json.loads, text.splitlines())}


def test_from_a_folder_to_its_duplicates_with_each_unusable_photograph_listed(command, folder):
    listed = lines(command("embed photos -o people.jsonl --json"))
    causes = {"small": "too small", "wall": "no face", "pair": "2 faces", "cut": "truncated", "text": "not a"}
    assert {name for name, line in listed.items() if line["status"] == "embedded"} == {"a", "a-again"}
    for name, cause in causes.items():
        assert cause in listed[name]["reason"]
    assert (folder.parent / "people.jsonl").stat().st_mode & 0o777 == 0o600

    answers = lines(command("dedup run people.jsonl --json"))
    assert answers["a"]["matches"] == ["a-again"]
    people = veilmatch.read_people("people.jsonl")
    assert veilmatch.Registry().enroll(people)[1].matches == ["a-again"]
    assert veilmatch.read_embeddings("people.jsonl").shape == (2, 128)


def test_a_workbook_gives_the_ids(command, folder):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the register"])
    sheet = workbook.create_sheet("North")
    for row in (["Register"], [], ["Name", "ID", "Photo"], ["Amal", 1001, "photos\\a.png"], ["Ba", "007"]):
        sheet.append(row)
    workbook.save("register.xlsx")
    listed = lines(command("embed register.xlsx -o people.jsonl --json"))
    assert {name: line["status"] for name, line in listed.items()} == {"1001": "embedded", "007": "unusable"}


def test_a_run_resumes_from_its_notes_and_overwrites_nobody(command, folder):
    output = folder.parent / "people.jsonl"
    command("embed photos -o people.jsonl")
    whole = lines(output.read_text())
    # A mark in the notes shows that their face is not found anew. The second line was cut by a crash.
    marked = whole["a"] | {"face": [0.5] * 128}
    output.with_suffix(".jsonl.unfinished").write_text(json.dumps(marked) + '\n{"id":"a-ag')
    output.unlink()
    command("embed photos -o people.jsonl")
    assert lines(output.read_text()) == whole | {"a": marked}
    assert not output.with_suffix(".jsonl.unfinished").exists()

    (folder / "a.png").write_bytes((folder / "pair.png").read_bytes())
    (folder.parent / "other.txt").write_text("kept")
    for name, cause in (("people.jsonl", "it has a, who has no photograph"), ("other.txt", "exists already")):
        before = (folder.parent / name).read_text()
        refused = subprocess.run(
            [sys.executable, "-m", "veilmatch", "embed", "photos", "-o", name], capture_output=True, text=True
        )
        assert refused.returncode == 2 and cause in refused.stderr
        assert (folder.parent / name).read_text() == before
