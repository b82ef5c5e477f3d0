import runpy
from functools import partial
from pathlib import Path

import pytest

from core_jax.cli.runner import run_command
from core_jax.training.config_file import load_config

ROOT = Path(__file__).parents[2]
DATA_CONFIGS = sorted(path for path in ROOT.glob("configs/*.py") if not path.stem.endswith("synthetic"))


@pytest.mark.parametrize("config_path", DATA_CONFIGS, ids=lambda path: path.stem)
def test_a_config_reads_from_the_data_directory_and_reports_missing_data(config_path, shell, monkeypatch):
    assert load_config(config_path).data.path.startswith("data/") and "https://" in config_path.read_text()
    monkeypatch.setattr("core_jax.backend.runtime.enable_compilation_cache", lambda: None)
    main = partial(run_command, runpy.run_path(str(ROOT / "launch/train.py"))["train"])
    status, _, messages = shell(main, f"--config={config_path}")
    assert (status, messages.count("\n")) == (1, 1) and "data/" in messages, messages
