import base64
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import veilmatch
from veilmatch import Answer, Decision, Gate, InputError, Login, Registry

ROOT = Path(__file__).parents[2]
PEOPLE = veilmatch.read_people(ROOT / "samples/synthetic-irises.jsonl")
FACES = np.random.default_rng(1).normal(size=(5, 128)).astype(np.float32)


def as_object(serialised):
    """What open-iris holds in memory: an array of (row, column, part) for each wavelet."""

    def wavelets(text):
        bits = (
            np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8)).reshape(16, 256, 2, 2).astype(bool)
        )
        return [bits[:, :, 0], bits[:, :, 1]]

    return SimpleNamespace(**{name: wavelets(text) for name, text in serialised.items()})


def test_a_registry_finds_who_enrolled_twice():
    registry = Registry()
    duplicates = [answer for answer in registry.enroll(PEOPLE) if answer.status == "duplicate"]
    assert duplicates[0] == Answer("synthetic-0006-again-0004", "duplicate", ["synthetic-0004"])
    assert (len(duplicates), len(registry), registry.delete("synthetic-0004"), len(registry)) == (
        3,
        9,
        True,
        8,
    )
    assert {answer.status for answer in Registry(threshold=0.01).enroll(iter(PEOPLE))} == {"enrolled"}


def test_every_form_of_a_template_is_the_very_same():
    eye, registry = PEOPLE[0]["left"], Registry()
    forms = [eye, as_object(eye), {"error": None, "iris_template": as_object(eye)}, {"iris_template": eye}]
    assert [registry.enroll({"ID": 7, "left": form})[0].status for form in forms] == ["enrolled"] * 4
    assert registry.enroll({"id": 7, "left": PEOPLE[1]["left"]})[0].status == "rejected"


@pytest.mark.parametrize("reveal", ["any", "count", "matches"])
def test_every_form_of_an_embedding_gives_the_same_decision(reveal):
    deepface = [[{"embedding": row.tolist(), "face_confidence": 0.9}] for row in FACES]
    insightface = [SimpleNamespace(embedding=row, age=30) for row in FACES]
    expected = Decision(True, None if reveal == "any" else 1, [3] if reveal == "matches" else None)
    for form in [
        FACES,
        np.asfortranarray(FACES, np.float64),
        (FACES * 40).astype(">i2"),
        FACES.tolist(),
        deepface,
        insightface,
    ]:
        gate = Gate(form, threshold=0.9, reveal=reveal)
        assert gate.match(form[3]) == expected
        assert not gate.match(-FACES[3])
    assert Gate(FACES, threshold=np.float32(2), metric="mahalanobis", matrix=np.eye(128), setup="none").match(
        FACES[1] + 0.1
    )


def test_every_login_scheme():
    for scheme in ["ristretto", "pairing"]:
        login = Login(FACES[0], threshold=0.9, scheme=scheme)
        assert (login.verify(FACES[0] + 0.1 * FACES[1]), login.verify(FACES[1])) == (True, False)
    code, other = np.random.default_rng(1).random((2, 4, 64, 2)) < 0.5
    eyes = [
        {"iris_codes": bits, "mask_codes": np.ones_like(bits)} for bits in (code, np.roll(code, 3, 1), other)
    ]
    login = Login(eyes[0], scheme="lattice", rotations=3)
    assert (login.verify(eyes[1]), login.verify(eyes[2])) == (True, False)


def test_inner_products_are_exact():
    scheme, vectors = (
        veilmatch.InnerProductEncryption(20, 9, 9),
        np.random.default_rng(1).integers(-9, 10, (50, 20)),
    )
    master, public = scheme.setup()
    assert (
        scheme.decrypt(scheme.key_for(master, vectors[0]), scheme.encrypt(public, vectors))
        == (vectors @ vectors[0]).tolist()
    )
    for bad in (vectors * 2, vectors + 0.5, vectors + 2**32):
        with pytest.raises(InputError):
            scheme.encrypt(public, bad)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Registry(treshold=0.3), "unknown field `treshold`"),
        (
            lambda: Registry().enroll(
                {"id": "a", "left": {"error": {"message": "shut"}, "iris_template": None}}
            ),
            "a, left eye: the capture failed: shut",
        ),
        (
            lambda: Registry().enroll({"id": "a", "left": {"iris_codes": "!", "mask_codes": "!"}}),
            "not valid base64",
        ),
        (lambda: Registry().enroll({"id": "a", "rigth": PEOPLE[0]["left"]}), "eyes are named"),
        (lambda: Registry("16x200x4").enroll(PEOPLE), "mixed layouts"),
        (lambda: Registry(model="open-iris 1.9").enroll(PEOPLE, model="other"), "from the model"),
        (lambda: Gate([[1, 2], [3]], threshold=0.5), "mixed lengths"),
        (lambda: Gate([[1, 2], [np.nan, 1]], threshold=0.5), "row 1: it holds NaN"),
        (lambda: Gate(FACES, threshold=0.5, metric="manhattan"), "expected one of"),
        (lambda: Gate(FACES, threshold=0.5).match([]), "no face was found"),
        (lambda: Gate(FACES, threshold=0.5).match(FACES), "several faces"),
        (lambda: Gate(FACES, threshold=0.5).match("face.jpg"), "expected embeddings"),
        (lambda: Gate(FACES, threshold=0.5, model="dlib").match(FACES[0], model="Facenet"), "from the model"),
        (lambda: Login(FACES[0], threshold=0.5, model="dlib").verify(FACES[0]), "name it"),
        (lambda: Gate(FACES), "need a profile, or a threshold"),
        (lambda: Login(FACES[0], threshold=0.5, rotations=3), "are for irises"),
        (lambda: Login(np.zeros(128), threshold=0.5), "zero vector"),
        (lambda: veilmatch.read_embeddings("missing.npy"), "No such file"),
    ],
)
def test_bad_input_is_refused_by_name(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_files_that_numpy_writes_are_read_whole(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(FACES))
    np.savez_compressed(tmp_path / "b.npz", FACES, np.array(list("abcde")))
    np.savetxt(tmp_path / "c.txt", np.c_[np.arange(5), FACES])
    np.savetxt(tmp_path / "d.csv", FACES, delimiter=",", header="faces")
    for file in tmp_path.iterdir():
        assert np.array_equal(veilmatch.read_embeddings(file), FACES), file


def test_a_large_gallery_is_not_copied():
    gallery = np.ones((50_000, 128), np.float32)
    tracemalloc.start()
    Gate(gallery, threshold=0.5)
    assert tracemalloc.get_traced_memory()[1] < gallery.nbytes / 100
    tracemalloc.stop()


def test_ctrl_c_stops_a_long_call(command):
    command("dedup init . --local --layout 16x256x4 --base-port 19990")
    # The timer's thread can run only if the call has let go of the interpreter.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        veilmatch.DedupClient("client.toml", timeout=60).check(PEOPLE[0])
    assert len(veilmatch.Registry().enroll(PEOPLE[:1])) == 1
    assert time.monotonic() - started < 50


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_does_not_wait_for_its_parents_thread(tmp_path):
    path = tmp_path / "faces.csv"
    path.write_text("0.5,0.25\n")
    expected = veilmatch.read_embeddings(path).tolist()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(veilmatch.read_embeddings, [path]).get(60).tolist() == expected


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("aid_registration", "synthetic-0006-again-0004 is already registered as synthetic-0004"),
        ("door", "member of staff: open\nstranger: stay shut"),
        ("login", "owner: signed in as account-1\nstranger: refused"),
    ],
)
def test_the_examples_run(example, expected):
    assert expected in subprocess.check_output([sys.executable, ROOT / f"examples/{example}.py"], text=True)


def test_a_profile_centres_raw_embeddings(tmp_path: Path) -> None:
    path = tmp_path / "profile.toml"
    head = 'format = "veilmatch-profile-1"\nmodel = "alike"\nlength = 128\nmetric = "cosine"\n'
    path.write_text(f"{head}threshold = 0.6\ncentre = {[0.075] * 128}\n")
    owner, stranger = FACES[:2] + 2.3
    assert Gate(owner, threshold=0.6).match(stranger)

    for check in (Gate(owner, profile=path).match, Login(owner, profile=path).verify):
        assert check(owner) and check(owner, model="alike")
        assert not check(stranger)
        with pytest.raises(InputError, match="from the model"):
            check(owner, model="other")
    for job in (Gate, Login):
        with pytest.raises(InputError, match="stands in for threshold"):
            job(owner, profile="dlib", threshold=0.94)
        with pytest.raises(InputError, match="mixed lengths"):
            job(owner[:64], profile="dlib")


def test_what_is_no_embedding_is_refused_on_either_side() -> None:
    uncentred = np.round(128 + 10 * FACES[0])
    for attempt in (
        lambda: Gate(uncentred, threshold=0.6),
        lambda: Gate(FACES, threshold=0.6).match(uncentred),
        lambda: Login(uncentred, threshold=0.6),
        lambda: Login(FACES[0], threshold=0.6).verify(uncentred),
    ):
        with pytest.raises(InputError, match="zero point"):
            attempt()
