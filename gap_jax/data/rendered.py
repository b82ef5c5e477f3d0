"""Synthetic tables as a lazy dataset, with cache keys derived from the render config and the seed."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import PIL

from core_jax.io.fonts import find_font_files
from gap_jax.data.lazy_dataset import Partition, TableDataset, TableReference
from gap_jax.data.render import RenderConfig, render_table
from gap_jax.formats.collection import read_tables

_VERSION = 2  # increment when `render_table` changes its output


def create_rendered_tables(config: RenderConfig, count: int) -> TableDataset:
    """Returns the tables for the seeds in `range(count)`. Each is rendered on access."""
    # Fonts and HTML are keyed by content: moving a file keeps the cache valid, and editing it does not.
    config_hash = hashlib.sha256(
        repr((_VERSION, PIL.__version__, replace(config, fonts=(), html=""))).encode()
    )
    for path in find_font_files(config.fonts):
        config_hash.update(hashlib.sha256(Path(path).read_bytes()).digest())
    if config.html:
        config_hash.update(repr(read_tables(Path(config.html))).encode())
    return TableDataset([Partition("", range(count), partial(_locate_table, config, config_hash.digest()))])


def _locate_table(config: RenderConfig, config_hash: bytes, split: str, seed: int) -> TableReference:
    return TableReference(str(seed), partial(render_table, config, seed), (config_hash, seed.to_bytes(8)))
