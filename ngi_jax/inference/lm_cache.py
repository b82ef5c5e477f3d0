"""Caches user LMs on the device, concatenated into a few tables."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lm import NgramModel
from lm.compact import CompactTable
from lm.table import CAPACITIES
from lm.variants import match_uppercase_lm
from ngi_jax.inference.engine import DEFAULT_LM, NO_LM, DeviceTable, Engine, LmSelection
from ngi_jax.language import loading

type LmSource = str | os.PathLike[str] | NgramModel | None

_MAX_CACHED_TABLES = 4
# Until a group has this many images, its table grows to a larger capacity, although that recompiles.
_MIN_GROUP_SIZE = 1024


class LmGroup(NamedTuple):
    """Consecutive images whose n-grams share a table."""

    user_lm_table: DeviceTable | None
    selections: list[LmSelection]


class DeviceLmCache:
    """A least-recently-used cache of user LM tables on the devices of `engine`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._alphabet = engine, engine.model.alphabet
        self._cached_tables: list[tuple[DeviceTable, dict[object, LmSelection]]] = []

    def load_groups(self, lms: Sequence[LmSource]) -> Iterator[LmGroup]:
        """Loads the n-grams of a sequence of images.

        Args:
            lms: the n-gram for each image.

        Yields:
            Usually one group. If the n-grams exceed the capacity of a table, several, loaded lazily.

        Raises:
            TypeError: if an item of `lms` has an unsupported type.
        """
        sources = {lm: self._resolve_source(lm) for lm in dict.fromkeys(map(_validate_lm_type, lms))}
        keys, loaders = [sources[lm][0] for lm in lms], dict(sources.values())
        if not (required_keys := {key for key, loader in loaders.items() if loader}):
            yield LmGroup(None, [{"own": DEFAULT_LM, "none": NO_LM}[str(key)] for key in keys])
            return
        for index, (table, selections) in enumerate(self._cached_tables):
            if selections.keys() >= required_keys:
                self._cached_tables.append(self._cached_tables.pop(index))
                yield LmGroup(table, [selections[key] for key in keys])
                return

        tables: dict[object, CompactTable] = {}
        group_start, state_count = 0, 0
        for index, key in enumerate(keys):
            if key not in tables and (loader := loaders[key]):
                table_size = (table := loader()).reserved_state_count
                capacity = min((limit for limit in CAPACITIES if limit >= state_count), default=0)
                max_state_count = CAPACITIES[-1] if index - group_start < _MIN_GROUP_SIZE else capacity
                if tables and state_count + table_size > max_state_count:
                    yield self._create_group(tables, keys[group_start:index])
                    tables, group_start, state_count = {}, index, 0
                tables[key], state_count = table, state_count + table_size
        yield self._create_group(tables, keys[group_start:])

    def _resolve_source(self, lm: LmSource) -> tuple[object, Callable[[], CompactTable] | None]:
        """Returns the cache key of `lm` and a function that loads its table. Files are keyed by content."""
        if lm is None:
            return "own", None
        if isinstance(lm, NgramModel):
            return lm, partial(loading.compile_user_table, lm, self._alphabet)
        if isinstance(lm, str) and lm.lower() == "none":
            return "none", None
        key = loading.compute_cache_key(Path(lm).read_bytes(), self._alphabet)
        return key, partial(loading.load_table, Path(lm), self._alphabet)

    def _create_group(self, tables: dict[object, CompactTable], keys: Sequence[object]) -> LmGroup:
        del self._cached_tables[: 1 - _MAX_CACHED_TABLES]
        device_table, lm_indices = self._engine.put_user_lms_on_device(list(tables.values()))
        selections: dict[object, LmSelection] = {"own": DEFAULT_LM, "none": NO_LM}
        for (key, table), lm_index in zip(tables.items(), lm_indices, strict=True):
            is_uppercase = table.is_uppercase(self._alphabet)
            selections[key] = LmSelection(
                "list",
                lm_index,
                partial(match_uppercase_lm, self._alphabet) if is_uppercase else None,
            )
        self._cached_tables.append((device_table, selections))
        return LmGroup(device_table, [selections[key] for key in keys])


def _validate_lm_type(lm: LmSource) -> LmSource:
    if lm is None or isinstance(lm, str | os.PathLike | NgramModel):
        return lm
    raise TypeError(
        f'lm must be a path, an NgramModel or "none", got {type(lm).__name__}; '
        "use NgramModel.estimate to build an n-gram from texts"
    )
