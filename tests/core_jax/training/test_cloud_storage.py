import json
import runpy
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from core_jax.cli import runner
from core_jax.io import lease, model_file
from core_jax.io.storage import parse_path
from core_jax.training.metric_logger import read_scalars
from core_jax.training.workdir import lock_workdir, read_resumed_value
from ngi_jax.cli import main as ngi_jax
from ngi_jax.data.dataset import load_rows
from ngi_jax.splits import storage
from tests.core_jax.io.fake_gcs import BUCKET, install_fake_gcs
from tests.core_jax.training import toy

URL = f"gs://{BUCKET}/run"
ROOT = Path(__file__).parents[3]
RELEASED = ROOT / "tests/released"


@pytest.fixture(autouse=True)
def gcs(monkeypatch, tmp_path_factory, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("core_jax.cli.train.enable_compilation_cache", lambda: None)
    yield install_fake_gcs(monkeypatch, tmp_path_factory.mktemp("gcs"))
    assert not list(tmp_path.glob("*:")), "a URL became a local directory"


class Interrupted(toy.Overfitting):
    """Fails in its validation at step 9."""

    validation_count = 0

    def validate(self, params):
        self.validation_count += 1
        if self.validation_count == 3:
            raise KeyboardInterrupt
        return super().validate(params)


def test_a_run_resumes_from_its_last_committed_checkpoint_to_the_model_of_a_local_run(gcs, tmp_path, capsys):
    workdir, backing_directory = parse_path(URL), gcs.get_local_path(URL)
    assert read_resumed_value(workdir, "package") is None
    with pytest.raises(KeyboardInterrupt):
        toy.run_training(Interrupted(), toy.CONFIG, workdir)
    assert read_resumed_value(workdir, "package") == "toy"

    (backing_directory / "checkpoints/8/commit_success.txt").unlink()  # as if it had been killed while saving
    toy.run_training(toy.Overfitting(), toy.CONFIG, workdir)
    assert "resuming from step 6" in capsys.readouterr().err
    toy.run_training(toy.Overfitting(), toy.CONFIG, tmp_path / "local")
    np.testing.assert_equal(model_file.load(URL, "toy"), model_file.load(tmp_path / "local", "toy"))
    assert read_scalars(URL)["valid/error"][12] == read_scalars(tmp_path / "local")["valid/error"][12]
    assert {path.name for path in workdir.iterdir()} == {
        "checkpoints",
        "logs",
        "model.safetensors",
        "settings.json",
    }
    assert {path.name for path in (workdir / "checkpoints").iterdir()} == {"9", "12"}
    with pytest.raises(ValueError, match=f"{URL} holds another run"), lock_workdir(workdir, {"seed": 1}):
        pass


def test_an_uncommitted_checkpoint_is_not_resumed(gcs):
    with lock_workdir(parse_path(URL), toy.SIGNATURE):
        gcs.pipe_file(f"{URL}/checkpoints/3/_CHECKPOINT_METADATA", b"{}")
    assert read_resumed_value(parse_path(URL), "package") is None


def test_a_renewed_lease_rejects_a_second_run_and_a_released_one_does_not(gcs, monkeypatch):
    monkeypatch.setattr(lease, "_RENEWAL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(lease, "_POLL_INTERVAL_SECONDS", 0.01)
    with lock_workdir(parse_path(URL), toy.SIGNATURE):
        with (
            pytest.raises(ValueError, match="in use by a run"),
            lock_workdir(parse_path(URL), {"package": "other"}),
        ):
            pass
        assert b"toy" in gcs.cat_file(f"{URL}/settings.json")
    assert not gcs.exists(f"{URL}/.lock")


@pytest.mark.parametrize("remaining_seconds", [-1000, 0.3, 1000], ids=["expired", "recent", "clock skew"])
def test_the_lease_of_a_killed_run_is_taken_over_once_it_expires(remaining_seconds, gcs, monkeypatch):
    monkeypatch.setattr(lease, "_DURATION_SECONDS", 0.3)
    monkeypatch.setattr(lease, "_POLL_INTERVAL_SECONDS", 0.01)
    start_time = time.time()
    content = json.dumps({"owner": "killed", "expiry_time": start_time + remaining_seconds})
    gcs.pipe_file(f"{URL}/.lock", content.encode())
    with lock_workdir(parse_path(URL), toy.SIGNATURE):
        assert min(remaining_seconds, 0.29) < time.time() - start_time < 100
        assert b"killed" not in gcs.cat_file(f"{URL}/.lock")


@pytest.mark.parametrize("path", [URL, f"{URL}/", Path(URL), f"{URL}/model.safetensors"])
def test_a_model_file_opens_by_its_url_or_its_directory(path):
    model_file.save(f"{URL}/model.safetensors", "toy", {"alphabet": "aé"}, {"w": np.eye(2)})
    np.testing.assert_equal(model_file.load(path, "toy"), ({"alphabet": "aé"}, {"w": np.eye(2)}))


def test_the_train_command_reads_and_writes_cloud_storage(gcs, shell, tmp_path):
    initial_model = f"gs://{BUCKET}/initial.safetensors"
    gcs.pipe_file(initial_model, (RELEASED / "handwriting-1.safetensors").read_bytes())
    (tmp_path / "config.py").write_text(
        "from tests.released import tiny_handwriting\n"
        "def get_config():\n"
        "    config = tiny_handwriting.get_config()\n"
        "    config.trainer.steps = 1\n"
        "    config.trainer.optimiser.learning_rate = 1e-6\n"
        "    return config\n"
    )
    status, _, messages = shell(
        ngi_jax, "train", RELEASED / "words", "--config", "config.py", "--init", initial_model, "--out", URL
    )
    assert status == 0 and f"{URL}/model.safetensors: step 1" in messages, messages
    status, output, _ = shell(ngi_jax, "read", RELEASED / "words/bg.png", "--model", URL)
    assert status == 0 and "bg" in output.split()


def test_a_language_split_is_saved_in_cloud_storage(gcs):
    subsets = cycle(["train", "valid", "test", "target_test"])
    rows = [
        replace(row, split=subset)
        for row, subset in zip(load_rows(RELEASED / "words"), subsets, strict=False)
    ]
    for seed in range(2):  # a resumed run replaces it
        storage.save_split(rows, parse_path(URL) / storage.SPLIT_DIRECTORY_NAME, "lexicon", seed)
    assert json.loads(gcs.cat_file(f"{URL}/split/split.json"))["seed"] == 1


@pytest.mark.parametrize(
    ("url", "is_authorized", "expected"),
    [
        ("s3://bucket/run", True, "the scheme s3:// is not supported"),
        ("gs://", True, "the bucket is missing"),
        ("gs://missing/run", True, "no such bucket"),
        (URL, False, "gcloud auth application-default login"),
    ],
)
@pytest.mark.parametrize("command", ["train", "read"])
def test_an_unusable_url_gives_one_line(command, url, is_authorized, expected, gcs, shell):
    gcs.is_authorized = is_authorized
    arguments = {
        "train": [RELEASED / "words", "--config", RELEASED / "tiny_handwriting.py", "--out", url],
        "read": [RELEASED / "words/bg.png", "--model", url],
    }
    status, _, messages = shell(ngi_jax, command, *arguments[command])
    assert status == 1 and messages.splitlines()[-1].startswith("error: ") and expected in messages, messages


def test_the_launcher_forwards_a_url(shell, monkeypatch):
    workdirs = []
    monkeypatch.setattr("ngi_jax.training.run", lambda config, workdir: workdirs.append(str(workdir)))
    monkeypatch.setattr("core_jax.backend.runtime.enable_compilation_cache", lambda: None)
    main = partial(runner.run_command, runpy.run_path(str(ROOT / "launch/train.py"))["train"])
    assert shell(main, f"--config={RELEASED / 'tiny_handwriting.py'}", f"--workdir={URL}")[0] == 0
    assert workdirs == [URL]


def test_a_local_model_file_imports_no_storage_library():
    script = (
        "import sys; from core_jax.io import model_file; model_file.load(sys.argv[1], 'table'); "
        "print(*{'fsspec', 'gcsfs'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, RELEASED / "table-1.safetensors"]
    assert subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout == "\n"
