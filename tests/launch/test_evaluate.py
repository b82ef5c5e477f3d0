import runpy
from functools import partial
from pathlib import Path

import pytest

from core_jax.cli.runner import run_command

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("scan.png", "--overwrite"), ("plot.html", "must end with"), ("plots/", "is a directory")],
)
def test_the_plot_path_is_checked_before_the_runs_are_scored(shell, name, expected_message):
    Path("scan.png").write_text("content")
    main = partial(run_command, runpy.run_path(str(ROOT / "launch/evaluate.py"))["evaluate"])
    status, _, errors = shell(main, ".", "--plot", name)
    assert status and expected_message in errors
    assert Path("scan.png").read_text() == "content"
