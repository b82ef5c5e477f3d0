"""Conversion between frozen config dataclasses and the mappings in config files and model files."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_type_hints


def build_config[T](cls: type[T], values: Mapping[str, Any]) -> T:
    """Builds a config dataclass from a nested mapping, as the inverse of `dataclasses.asdict`.

    Args:
        cls: the dataclass. A field whose value is a mapping must be annotated with a dataclass too.
        values: the field values. A missing key keeps its default, and lists become tuples.

    Returns:
        An instance of `cls`.

    Raises:
        ValueError: `values` has a key that is not a field of `cls`.
    """
    field_types = get_type_hints(cls)
    if unknown_keys := sorted(set(values) - set(field_types)):
        raise ValueError(
            f"unknown config key {unknown_keys[0]!r}; {cls.__name__} has {', '.join(field_types)}"
        )
    return cls(
        **{
            name: build_config(field_types[name], value)
            if isinstance(value, Mapping)
            else _convert_lists_to_tuples(value)
            for name, value in values.items()
        }
    )


def flatten_config(config: Any) -> dict[str, Any]:
    """Returns the values of a nested dataclass, keyed by the dotted names that `--config.KEY` uses."""
    flat_config: dict[str, Any] = {}
    for name, value in vars(config).items():
        if dataclasses.is_dataclass(value):
            flat_config |= {f"{name}.{key}": leaf for key, leaf in flatten_config(value).items()}
        else:
            flat_config[name] = value
    return flat_config


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list | tuple) else value
