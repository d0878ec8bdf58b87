"""Python's embeddings go through the command's reader, from files and from memory."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from veilmatch import InputError, read_embeddings
from veilmatch._embeddings import table, vector

FACES = np.random.default_rng(1).normal(size=(4, 128)) / 11
NAMES = ["p0", "p1", "p2", "p3"]


def test_the_options_settle_a_table_and_the_ids_come_back(tmp_path):
    path = tmp_path / "tracks.txt"
    np.savetxt(path, np.c_[[12.04, 13.04, 14.08, 15.12], range(4), FACES], fmt="%.17g")
    with pytest.raises(InputError, match="line 1: columns 1 and 2"):
        read_embeddings(path)
    rows, ids = read_embeddings(path, id_column=2, vector_columns="3-", return_ids=True)
    assert np.array_equal(rows, FACES)
    assert ids == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    "source",
    [
        list(FACES),
        FACES[:, None, :],
        [[{"embedding": face, "face": np.zeros((8, 8, 3))}] for face in FACES],
        [SimpleNamespace(embedding=face, age=30) for face in FACES],
        {"results": [{"embedding": face.tolist()} for face in FACES]},
        dict(zip(NAMES, FACES, strict=True)),
    ],
)
def test_each_form_in_memory_gives_the_same_table(source):
    assert np.array_equal(table(source), FACES)


def test_an_array_is_not_copied():
    assert np.shares_memory(table(FACES), FACES)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([[{"embedding": FACES[0]}], [{"embedding": FACES[1]}, {"embedding": FACES[2]}]], "several faces"),
        ([[FACES[0], FACES[1]]], "several faces"),
        ([{"name": "p0", "embedding": FACES[:2]}], "record 0: it holds 2 embeddings"),
        ([None, FACES[0]], "record 0: there is no embedding"),
        ([FACES[0], FACES[1][:5]], "record 1: mixed lengths"),
        (np.c_[range(4), FACES], "column 1 stand out"),
        ("face.jpg", "expected embeddings"),
    ],
)
def test_what_a_file_may_not_hold_memory_may_not_either(source, cause):
    with pytest.raises(InputError, match=cause):
        table(source)


def test_a_confidence_of_zero_warns(tmp_path):
    faces = [{"embedding": FACES[0].tolist(), "face_confidence": 0}]
    (tmp_path / "frame.json").write_text(json.dumps(faces))
    with pytest.warns(UserWarning, match="confidence is 0"):
        read_embeddings(tmp_path / "frame.json")
    with pytest.warns(UserWarning, match="confidence is 0"):
        vector(faces)
