"""Loads an `--lm` file and compiles it to an n-gram table, with a disk cache."""

import contextlib
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from core_jax.errors import prefix_errors
from core_jax.io import disk_cache
from core_jax.io.source_hash import hash_source_code
from lm import NgramModel, NgramTable, arpa
from lm.compact import CompactTable, compile_compact_table
from lm.sharpening import sharpen
from lm.tokens import normalize_text
from lm.variants import LEXICON_SEPARATOR_PROBS, add_spelling_variants
from ngi_jax.language.word_lists import count_entries, parse_lines_or_counts, parse_word_list

DEFAULT_ORDER = 5
_BACKOFF_SCALE = 0.01  # for a user LM; the default LM covers the words that it lacks
_SOURCE_HASH = hash_source_code("core_jax.io", "lm", "ngi_jax.language")  # all that parses or compiles a file
_MIN_CACHED_STATE_COUNT = 1000  # a smaller table compiles quickly, and a job may have thousands of them
_CACHED_ARRAY_NAMES = (*CompactTable._fields, "warnings")

logger = logging.getLogger(__name__)


def compile_inference_table(model: NgramModel, alphabet: str) -> NgramTable:
    """Compiles `model` to a dense table, with word separators and case and accent variants."""
    return add_spelling_variants(model.compile(alphabet), alphabet)


def compile_user_table(model: NgramModel, alphabet: str) -> CompactTable:
    """Compiles a user LM for the search."""
    return compile_compact_table(sharpen(model, _BACKOFF_SCALE), alphabet, LEXICON_SEPARATOR_PROBS)


def load_word_list(path: Path) -> Counter[str]:
    """Returns the entries of a word list file, and their counts."""
    with prefix_errors(path):
        if arpa.is_model_file(content := path.read_bytes()):
            raise ValueError("expected a plain text word list, got an n-gram model or a gzip file")
        return parse_word_list(content)


def load_ngram(path: Path) -> NgramModel:
    """Loads an ARPA file, or estimates an n-gram of `DEFAULT_ORDER` from a word list file."""
    with prefix_errors(path):
        return _parse_lm_file(path.read_bytes())[0]


def compute_cache_key(content: bytes, alphabet: str) -> str:
    return hashlib.sha256(f"{_SOURCE_HASH} {alphabet}\n".encode() + content).hexdigest()


def load_table(path: Path, alphabet: str) -> CompactTable:
    """Loads an n-gram file as a table, and logs warnings about unsupported characters and uppercase text.

    Args:
        path: an ARPA file or a word list.
        alphabet: the model's characters.

    Returns:
        The result of `compile_user_table`, from the disk cache if possible.

    Raises:
        ValueError: if the file is invalid. The message starts with `path`.
    """
    content = path.read_bytes()

    def compile_table() -> tuple[CompactTable, list[str]]:
        with prefix_errors(path):
            model, entries = _parse_lm_file(content)
            table = compile_user_table(model, alphabet)
        return table, list(_generate_warnings(model, entries, table, alphabet))

    table, warnings = _load_or_compile(compute_cache_key(content, alphabet), compile_table)
    for warning in warnings:
        logger.warning("%s: %s", path, warning)
    return table


def compile_cached_table(model: NgramModel, alphabet: str) -> CompactTable:
    """Compiles a default LM for the search, or loads it from the disk cache if possible."""
    content = b"".join(array.tobytes() for array in model.to_arrays().values())
    return _load_or_compile(
        compute_cache_key(content, alphabet), lambda: (compile_compact_table(model, alphabet), [])
    )[0]


def _parse_lm_file(content: bytes) -> tuple[NgramModel, str | Counter[str] | None]:
    if arpa.is_model_file(content):
        return NgramModel(*arpa.parse(content)), None
    if isinstance(entries := parse_lines_or_counts(content), str):
        return NgramModel.from_lines(entries, DEFAULT_ORDER), entries
    return NgramModel.estimate(entries, DEFAULT_ORDER), entries


def _generate_warnings(
    model: NgramModel, raw_entries: str | Counter[str] | None, table: CompactTable, alphabet: str
) -> Iterator[str]:
    unknown_characters, is_uppercase = set(model.characters) - set(alphabet), table.is_uppercase(alphabet)
    entries = count_entries(raw_entries) if raw_entries and (unknown_characters or is_uppercase) else None
    if unknown_characters:
        subject = "the n-gram contains"
        if entries:
            affected_count = sum(
                not unknown_characters.isdisjoint(normalize_text(entry)) for entry in entries
            )
            subject = f"{affected_count:,} of {len(entries):,} entries contain"
        examples = " ".join(sorted(unknown_characters)[:20]) + (
            " ..." if len(unknown_characters) > 20 else ""
        )
        yield (
            f"{subject} characters outside the model's alphabet ({examples}), which are ignored. "
            "Transliterate them, or add them to the model with `ngi-jax train --init`"
        )
    if is_uppercase:
        subject = "the n-gram is"
        if entries:
            subject = f"{sum(map(str.isupper, entries)):,} of {len(entries):,} entries are"
        yield (
            f"{subject} uppercase, and will match handwriting in either case. "
            "If the handwriting is in mixed case, a mixed-case list is more accurate"
        )


def _load_or_compile(
    key: str, compile_table: Callable[[], tuple[CompactTable, list[str]]]
) -> tuple[CompactTable, list[str]]:
    """Returns a table and its warnings. A cached table is verified, then memory-mapped."""
    paths = [
        path for name in _CACHED_ARRAY_NAMES if (path := disk_cache.find_entry("tables", f"{key}.{name}.npy"))
    ]
    with contextlib.suppress(OSError, ValueError, EOFError):
        entries, start_states, columns, log_offsets, cached_warnings = (
            np.asarray(np.load(path, mmap_mode="r")) for path in paths
        )
        return CompactTable(entries, start_states, columns, log_offsets), cached_warnings.tolist()
    table, warnings = compile_table()
    if len(table.entries) >= _MIN_CACHED_STATE_COUNT:
        with contextlib.suppress(OSError):
            for name, array in zip(_CACHED_ARRAY_NAMES, (*table, np.array(warnings, str)), strict=True):
                with disk_cache.write_entry("tables", f"{key}.{name}.npy") as path:
                    np.save(path, array)
    return table, warnings
