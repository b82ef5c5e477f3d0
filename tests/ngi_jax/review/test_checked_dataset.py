import json
import pickle
import shutil
from pathlib import Path

import pytest

from core_jax.io.images import load_grayscale
from ngi_jax.data.dataset import load_matching_rows, load_rows
from ngi_jax.data.image_locator import DatasetImageLocator, get_image_path


@pytest.fixture(autouse=True)
def scans(factory):
    factory.write_image("scans/a.png")
    factory.write_image("scans/b.png", 2, 1, 1)


def test_checked_lines_are_a_dataset_without_the_scans(run_cli, save_corrections):
    path = save_corrections("scans --layout page", {0: "un", 1: ("unchecked", False), 2: "", 3: "deux mois"})
    shutil.rmtree("scans")
    status, output, errors = run_cli("evaluate", path, "--json")
    assert (status, json.loads(output)["images"], json.loads(output)["cer"]) == (0, 2, 1 / 11)
    assert "edited but not checked (1)" in errors
    rows = pickle.loads(pickle.dumps(load_rows(path)))
    assert load_grayscale(rows[0].image).size == (260, 40) and rows[0].writer != rows[1].writer
    located_image = DatasetImageLocator(Path()).find(get_image_path(rows[1].image))  # as in a split's table
    assert located_image.read_bytes() == rows[1].image.read_bytes()


def test_successive_saves_contribute_each_line_once(save_corrections):
    save_corrections("scans --layout page", {0: "new", 1: ("a", False)}, "Downloads/c (1).json", time=2)
    save_corrections("scans --layout page", {0: "old", 1: "a", 2: "b"}, "Downloads/c.json", time=1)
    assert [row.text for row in load_matching_rows("Downloads/c*.json")] == ["new", "b"]


def test_merged_directory_omits_the_predictions(run_cli, save_corrections):
    run_cli("merge", save_corrections("scans --layout page", {4: "one"}), "-o", "out")
    assert [row.text for row in load_rows("out")] == ["one"]


def test_file_without_checked_lines_is_rejected(save_corrections):
    with pytest.raises(ValueError, match="no line with text is checked"):
        load_rows(save_corrections("scans", {0: ("a", False)}))
