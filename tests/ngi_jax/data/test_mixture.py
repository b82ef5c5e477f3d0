import numpy as np
import pytest
from PIL import Image

from ngi_jax.config import DataConfig
from ngi_jax.data.mixture import load_mixture
from ngi_jax.data.samples import repeat_by_weight


@pytest.fixture
def pattern(tmp_path):
    for name in ("letters-1", "letters-2", "forms", "wills"):
        (directory := tmp_path / name).mkdir()
        Image.new("L", (8, 8)).save(directory / "a.png")
        splits = [""] if name == "wills" else ["train", "valid", "test"]
        rows = "".join(f"a.png\t{name}\t{split}\n" for split in splits)
        (directory / "labels.tsv").write_text(f"file\ttext\tsplit\n{rows}")
    return str(tmp_path / "*")


def get_splits(rows, name):
    return [row.split for row in rows if row.text == name]


def test_the_first_matching_weight_applies(pattern):
    rows = load_mixture([pattern], [("letters-2", 3.0), ("letters-*", 0.5)], ())
    assert {row.text: row.weight for row in rows} == {
        "letters-1": 0.5,
        "letters-2": 3,
        "forms": 1,
        "wills": 1,
    }
    assert get_splits(rows, "forms") == ["train", "valid", "test"]


def test_only_held_out_rows_are_validated_on_and_test_rows_never_are(pattern):
    rows = load_mixture([pattern], (), ["letters-1", "forms:valid"])
    assert get_splits(rows, "letters-1") == ["valid", "valid", "test"]
    assert get_splits(rows, "letters-2") == ["train", "unused", "test"]
    assert get_splits(rows, "forms") == ["train", "valid", "test"]
    assert get_splits(rows, "wills") == ["train"]


def test_a_name_that_matches_no_data_set_is_rejected(pattern):
    with pytest.raises(ValueError, match=r"data.held_out: 'form' matches no data set.*forms, letters-1"):
        load_mixture([pattern], (), ["form"])
    with pytest.raises(ValueError, match=r"data\.weights: 'x' matches no"):
        load_mixture([pattern], [("x", 2.0)], ())
    with pytest.raises(ValueError, match=r"forms must have a weight from 0\.05 to 20, got 0"):
        DataConfig(weights=(("forms", 0),))


def test_an_epoch_draws_every_sample_in_proportion_to_its_weight():
    counts = np.bincount(repeat_by_weight([0.5] * 100 + [1.3] * 100 + [1] * 100)).reshape(3, 100)
    assert counts.min() == 1 and counts.sum(axis=1).tolist() == [100, 260, 200]
    assert repeat_by_weight([2, 2, 1]).tolist() == [0, 0, 1, 1, 2]
