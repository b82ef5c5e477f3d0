"""Checks the worker targets and keyword arguments that the benchmarks name by string against the code."""

import ast
import inspect
import pkgutil
import re

import pytest

from benchmarks.sizes.__main__ import CASES
from benchmarks.throughput.comparison import ROOT
from benchmarks.throughput.rows import decoding, reading, training

TARGET_PATTERN = re.compile(r"(worker|(ours|baselines)\.\w+):\w+")
SOURCE_NODES = [
    node
    for path in sorted((ROOT / "benchmarks").rglob("*.py"))
    for node in ast.walk(ast.parse(path.read_text("utf-8")))
]


def get_target(node):
    """Returns the worker target that the syntax tree `node` names, or None."""
    if isinstance(node, ast.Name):
        value = getattr(decoding, node.id, None)  # the only module with a target in a constant
    else:
        value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, str) and TARGET_PATTERN.fullmatch(value) else None


def find_function(tree, name):
    return next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == name)


def parse_target(target):
    """Returns the syntax tree of `target`. Importing a baseline would need its separate environment."""
    module, name = target.split(":")
    path = ROOT / "benchmarks" / "throughput" / f"{module.replace('.', '/')}.py"
    return find_function(ast.parse(path.read_text("utf-8")), name)


TARGETS = sorted(set(filter(None, map(get_target, SOURCE_NODES))))


@pytest.mark.parametrize("target", TARGETS)
def test_target_resolves(target):
    if target.startswith("baselines."):
        assert parse_target(target)
    else:
        assert callable(pkgutil.resolve_name(f"benchmarks.throughput.{target}"))


def test_setup_arguments_match_the_target_parameters():
    calls = [
        node for node in SOURCE_NODES if isinstance(node, ast.Call) and node.args and get_target(node.args[0])
    ]
    assert calls
    for call in calls:
        target = get_target(call.args[0])
        signature = parse_target(target).args
        names = [parameter.arg for parameter in signature.args]
        keywords = {keyword.arg for keyword in call.keywords}
        assert keywords - {None} <= set(names), target
        if None not in keywords:  # None stands for `**arguments`
            assert keywords >= set(names[: len(names) - len(signature.defaults)]), target


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("baselines.kraken_reading:create_recognition_job", reading._KRAKEN_CHOICES),
        ("baselines.wan_search:create_decoding_job", decoding._PYTORCH_CHOICES),
        ("baselines.wan_search:create_decoding_job", decoding._PYTORCH_GPU_SETTINGS[0]),
        ("baselines.wan_step:create_step_job", training._PYTORCH_CHOICES),
    ],
)
def test_settings_match_the_job_parameters(target, settings):
    job = find_function(parse_target(target), "run")
    assert set(settings) == {parameter.arg for parameter in job.args.args}


@pytest.mark.parametrize("name", [case.entry_point for case in CASES if " " not in case.entry_point])
def test_size_case_resolves(name):
    inspect.signature(pkgutil.resolve_name(f"benchmarks.throughput.ours.calls:{name}")).bind(path="input")
