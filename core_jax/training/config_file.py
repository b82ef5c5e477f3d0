"""Config files: Python modules whose `get_config()` returns an ml_collections `ConfigDict`.

`ml_collections.config_flags` is not used for overrides: it can neither set a value to None nor override one
whose default is an untyped None, and it reports an unknown key as a bare `AttributeError`.
"""

import ast
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path

import click
from ml_collections import ConfigDict

from core_jax.training.dependencies import MissingExtraError, require_train_extra


def parse_overrides(arguments: Iterable[str]) -> dict[str, str]:
    """Maps each `--config.KEY=VALUE` argument to `{KEY: VALUE}`."""
    overrides = {}
    for argument in arguments:
        option, separator, value = argument.partition("=")
        if not (option.startswith("--config.") and separator):
            raise click.UsageError(f"cannot parse {argument!r}; expected --config.KEY=VALUE")
        overrides[option.removeprefix("--config.")] = value
    return overrides


def load_config(path: Path, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Runs a config file, and applies overrides to its result.

    Args:
        path: a Python file that defines `get_config()`.
        overrides: values by dotted key, as typed on a command line. A value is parsed as a Python literal,
            unless its key is a string.

    Returns:
        The config.

    Raises:
        ValueError: the file raises or returns no `ConfigDict`, a key is unknown, or a value has another type.
    """
    try:
        with require_train_extra():
            config = runpy.run_path(str(path))["get_config"]()
        if not isinstance(config, ConfigDict):
            raise TypeError(f"get_config() returned a {type(config).__name__}")
    except MissingExtraError:
        raise
    except Exception as error:  # the file is user code, which may raise anything
        raise ValueError(f"{path}: invalid config file ({type(error).__name__}: {error})") from error

    for key, text in (overrides or {}).items():
        section_key, _, field_name = key.rpartition(".")
        try:
            value_type = (config[section_key] if section_key else config).get_type(field_name)
        except (KeyError, TypeError, AttributeError):
            raise ValueError(f"{path} has no config key {key!r}") from None
        try:
            literal = text.capitalize() if value_type is bool else text
            config.update_from_flattened_dict({key: text if value_type is str else ast.literal_eval(literal)})
        except (SyntaxError, TypeError, ValueError):
            expected = "a Python literal" if value_type is type(None) else f"of type {value_type.__name__}"
            raise ValueError(f"{key} must be {expected}, got {text!r}") from None
    return config
