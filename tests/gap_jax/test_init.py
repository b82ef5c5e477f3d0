import subprocess
import sys
from pathlib import Path

import pytest

import gap_jax

ROOT = Path(__file__).parents[2]


def list_imported_packages(statement, setup="pass"):
    script = f"import sys; {setup}; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    )
    return {module.partition(".")[0] for module in output.stdout.split()} - sys.stdlib_module_names


def test_the_loss_imports_only_jax():
    assert list_imported_packages("import gap_jax.loss", setup="import jax") == {"gap_jax"}


def test_scoring_does_not_import_jax():
    assert not list_imported_packages("import gap_jax.commands.group, gap_jax.metrics") & {
        "jax",
        "flax",
        "apted",
    }


def test_every_exported_name_loads():
    assert [getattr(gap_jax, name).__name__ for name in gap_jax.__all__] == gap_jax.__all__
    assert not hasattr(gap_jax, "nothing")


def test_the_type_stub_declares_the_exported_names():
    stub = (ROOT / "gap_jax/__init__.pyi").read_text("utf-8")
    assert sorted(line.split()[-1] for line in stub.splitlines()) == gap_jax.__all__


def test_the_documented_training_step_learns(run_examples):
    names = run_examples("guides/gap-loss.md")
    assert names["losses"][-1] < names["losses"][0] / 10
    assert names["table"].positions.tolist() == [[0, 0], [0, 1], [1, 1], [2, 0], [2, 1]]
    assert names["shares"] == pytest.approx({1: 0.60, 2: 0.32, 3: 0.08}, abs=0.005)


def test_the_documented_metric_examples_hold(run_examples):
    names = run_examples("guides/score-tables.md")
    assert names["summary"]["position_accuracy"] == 0.5
