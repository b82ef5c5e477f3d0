"""Runs the commands in a subprocess in which the packages of the `train` extra cannot be imported."""

import subprocess
import sys
from pathlib import Path

import pytest

from core_jax.training.dependencies import TRAIN_MODULES, MissingExtraError, require_train_extra
from gap_jax.commands.group import command as gap_command
from ngi_jax.commands.group import command as ngi_command

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released"
REMEDY = "pip install '.[train]'"
BLOCKED_MODULES = TRAIN_MODULES - {"cloudpickle", "optax"}  # joblib and Flax require these two

# Runs each argument, a shell-quoted command line, until one fails.
RUNNER = """
import runpy, shlex, sys
from importlib import import_module

sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import gap_jax.loss

for line in sys.argv[2:]:
    program, *_ = sys.argv = shlex.split(line)
    try:
        if program.endswith(".py"):
            runpy.run_path(program, run_name="__main__")
        else:
            import_module(program.replace("-", "_") + ".cli").main()
    except SystemExit as stop:
        if stop.code:
            raise
"""


@pytest.fixture
def run_without_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "cache"))  # a cached executable would skip imports
    for name, target in {"released": RELEASED, "launch": ROOT / "launch"}.items():
        (tmp_path / name).symlink_to(target)

    def run_without_extra(*lines, blocked_modules=BLOCKED_MODULES):
        command = [sys.executable, "-c", RUNNER, " ".join(blocked_modules), *lines]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    return run_without_extra


def test_every_help_text_is_printed(run_without_extra):
    programs = ["ngi-jax", "gap-jax"]
    programs += [f"ngi-jax {name}" for name in ngi_command.commands]
    programs += [f"gap-jax {name}" for name in gap_command.commands]
    programs += [f"launch/{name}.py" for name in ("train", "compile", "evaluate", "gap_report")]
    result = run_without_extra(*(f"{program} --help" for program in programs))
    assert (result.returncode, result.stdout.count("Usage:")) == (0, len(programs)), result.stderr


def test_handwriting_inference_and_language_models_work(run_without_extra):
    model = "--model released/handwriting-1.safetensors"
    result = run_without_extra(
        "ngi-jax lm build released/words/labels.tsv -o words.arpa",
        f"ngi-jax read released/words/bg.png --lm words.arpa {model}",
        f"ngi-jax evaluate released/words --report report.html {model}",
    )
    assert result.returncode == 0 and "bg" in result.stdout.split(), result.stderr


def test_table_inference_and_scoring_work(run_without_extra, tmp_path):
    (tmp_path / "valid").mkdir()
    for path in (RELEASED / "table").iterdir():
        (tmp_path / "valid" / path.name).write_bytes(path.read_bytes())
    model = "--model released/table-1.safetensors"
    result = run_without_extra(
        f"gap-jax read valid/harvest.png -o valid/harvest.html {model}",
        f"gap-jax evaluate valid --report report.html {model}",
        "gap-jax score valid/harvest.html valid/harvest.html",
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("line", "blocked_modules"),
    [
        ("ngi-jax train released/words --out run", BLOCKED_MODULES),
        ("gap-jax train released/table --out run", BLOCKED_MODULES),
        ("ngi-jax split released/words --by kmeans --out split", BLOCKED_MODULES),
        ("launch/train.py --config=released/tiny_tables.py", BLOCKED_MODULES),
        ("launch/train.py --config=released/tiny_tables.py", ["grain"]),
        ("launch/compile.py --config=released/tiny_tables.py", BLOCKED_MODULES),
    ],
)
def test_a_command_that_needs_the_extra_prints_the_remedy(line, blocked_modules, run_without_extra):
    result = run_without_extra(line, blocked_modules=blocked_modules)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and REMEDY in result.stderr, result.stderr


@pytest.mark.parametrize(("version", "names_python"), [((3, 14, 8), False), ((3, 15, 0), True)])
def test_the_remedy_names_the_python_version_only_on_a_later_one(version, names_python, monkeypatch):
    monkeypatch.setattr(sys, "version_info", version)
    with pytest.raises(MissingExtraError) as raised, require_train_extra():
        raise ModuleNotFoundError(name="grain.python")
    assert ("training needs Python 3.14" in str(raised.value)) == names_python


def test_another_missing_module_is_not_attributed_to_the_extra():
    with pytest.raises(ModuleNotFoundError, match="original"), require_train_extra():
        raise ModuleNotFoundError("original", name="other")
