from pathlib import Path

import click
import pytest

from core_jax.training.config_file import load_config, parse_overrides

CONFIG = Path(__file__).parents[2] / "released/tiny_handwriting.py"


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("init", "", ""),
        ("data.path", "12", "12"),
        ("model.injection", "none", "none"),
        ("model.ctc", "false", False),
        ("trainer.workers", "2", 2),
        ("trainer.steps", "None", None),
        ("trainer.minutes", "3", 3.0),
        ("data.more_paths", "('a', 'b')", ("a", "b")),
    ],
)
def test_an_override_is_parsed_as_the_type_of_its_key(key, text, expected):
    assert load_config(CONFIG, parse_overrides([f"--config.{key}={text}"]))[key] == expected


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("trainer.step", "1", "no config key 'trainer.step'"),
        ("unknown.steps", "1", "no config key 'unknown.steps'"),
        ("trainer.seed.value", "1", "no config key 'trainer.seed.value'"),
        ("trainer.seed", "1.5", "trainer.seed must be of type int, got '1.5'"),
        ("model.ctc", "maybe", "model.ctc must be of type bool, got 'maybe'"),
        ("trainer.workers", "many", "trainer.workers must be a Python literal, got 'many'"),
    ],
)
def test_an_invalid_override_is_rejected_by_key(key, text, message):
    with pytest.raises(ValueError, match=message):
        load_config(CONFIG, {key: text})


def test_an_argument_that_is_not_an_override_is_a_usage_error():
    with pytest.raises(click.UsageError, match=r"expected --config\.KEY=VALUE"):
        parse_overrides(["--config.init"])
