"""Files that earlier releases wrote, which every later release must load. Never regenerate them.

| File | Made by |
|---|---|
| `handwriting-1.safetensors` | Commit 9242b93: `tiny_handwriting.py` on `words`, with `RUN_OVERRIDES` |
| `handwriting-run.zip` | The same run, two steps before its end |
| `table-1.safetensors` | `tiny_tables.py` on `table`, for 200 steps; `table-1.json` is its prediction there |
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from core_jax.io import model_file
from core_jax.io.images import load_grayscale
from core_jax.training.config_file import load_config
from gap_jax import TableRecognizer
from gap_jax.cli import main as gap_jax
from gap_jax.formats.words import find_words_file, load_words
from gap_jax.inference.engine import Engine
from ngi_jax import Recognizer, training
from ngi_jax.bundle import ModelBundle
from ngi_jax.cli import main

DIRECTORY = Path(__file__).parent
HANDWRITING = DIRECTORY / "handwriting-1.safetensors"
TABLE = DIRECTORY / "table-1.safetensors"
WORDS = ["bg", "dj", "fp", "hy"]
RUN_OVERRIDES = {"trainer.steps": "200", "trainer.optimiser.learning_rate": "0.02"}


def test_a_handwriting_model_of_format_1_gives_its_original_predictions():
    recognizer = Recognizer.load(HANDWRITING, precision="float32")
    readings = recognizer.read([DIRECTORY / f"words/{word}.png" for word in WORDS])
    assert [reading.text for reading in readings] == WORDS
    assert [reading.confidence for reading in readings] == pytest.approx(
        [0.8262, 0.8187, 0.9016, 0.6539], abs=1e-3
    )


def test_a_table_model_of_format_1_gives_its_original_predictions():
    expected = json.loads((DIRECTORY / "table-1.json").read_text("utf-8"))
    recognizer, path = TableRecognizer.load(TABLE), DIRECTORY / "table/harvest.png"
    (reading,) = recognizer.read(path)
    assert (reading.html, list(reading.unassigned_lines)) == (expected["html"], expected["unassigned"])

    # The stored confidences are the network's own. The recognizer groups words first, and calibrates them.
    image = load_grayscale(path)
    boxes = load_words(find_words_file(path), image.size)
    (structure,) = Engine(recognizer.model).predict_structures([(image, boxes)])
    assert structure.cell_confidence.tolist() == pytest.approx(expected["confidences"], abs=0.01)


def test_an_earlier_releases_run_resumes_and_a_finished_run_is_unchanged(tmp_path, capsys):
    shutil.unpack_archive(DIRECTORY / "handwriting-run.zip", tmp_path)
    config = load_config(
        DIRECTORY / "tiny_handwriting.py", RUN_OVERRIDES | {"data.path": str(DIRECTORY / "words")}
    ).to_dict()
    assert training.run(config, tmp_path)["cer"] == 0
    assert "resuming from step 198" in capsys.readouterr().err
    actual_params, expected_params = (
        jax.tree.leaves(ModelBundle.load(path).params) for path in (tmp_path, HANDWRITING)
    )
    assert max(np.abs(a - b).max() for a, b in zip(actual_params, expected_params, strict=True)) < 0.01

    finished = model_file.load(tmp_path, "handwriting")
    training.run(config, tmp_path)
    np.testing.assert_equal(model_file.load(tmp_path, "handwriting"), finished)


BIAS = "weights/output_head/bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata, arrays: arrays.pop(BIAS), "output_head/bias is missing"),
        (lambda metadata, arrays: arrays.update({BIAS: arrays[BIAS][1:]}), "has the shape (9,), not (10,)"),
        (lambda metadata, arrays: arrays.update({BIAS: arrays[BIAS] * np.nan}), "bias is not finite"),
        (
            lambda metadata, arrays: arrays.update({"weights/more": np.ones(1)}),
            "more is not a parameter",
        ),
        (lambda metadata, arrays: metadata.update(alphabet="ab"), "has the shape"),
        (lambda metadata, arrays: metadata.pop("alphabet"), "lacks 'alphabet'"),
        (lambda metadata, arrays: metadata["architecture"].update(experts=8), "unknown config key 'experts'"),
        (lambda metadata, arrays: metadata["preprocessing"].update(version=99), "upgrade the package"),
    ],
)
def test_a_model_that_does_not_match_its_architecture_is_rejected_by_name(change, message, shell):
    ModelBundle.load(HANDWRITING)  # the cached check of the valid file must not apply to the modified one
    metadata, arrays = model_file.load(HANDWRITING, "handwriting")
    change(metadata, arrays)
    model_file.save("invalid.safetensors", "handwriting", metadata, arrays)
    status, output, messages = shell(
        main, "read", DIRECTORY / "words/bg.png", "--model", "invalid.safetensors"
    )
    assert (status, output, messages.count("\n")) == (1, "", 1)
    assert messages.startswith("error: invalid.safetensors: ") and message in messages


def test_gap_jax_rejects_a_handwriting_model_and_one_that_lacks_a_weight(shell):
    metadata, arrays = model_file.load(TABLE, "table")
    del arrays["tag_head/bias"]
    model_file.save("invalid.safetensors", "table", metadata, arrays)
    for model, message in (
        (HANDWRITING, "not a table model"),
        ("invalid.safetensors", "tag_head/bias is missing"),
    ):
        status, _, messages = shell(gap_jax, "read", DIRECTORY / "table/harvest.png", "--model", model)
        assert status == 1 and messages.startswith(f"error: {model}: ") and message in messages
