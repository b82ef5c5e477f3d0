"""Saves a split as a dataset directory that refers to the original images."""

import contextlib
import hashlib
import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from core_jax.io.output_guard import InputPaths, OutputGuard
from ngi_jax.data.dataset import LABELS_FILENAME, LABELS_HEADER, Row, find_labels_tables
from ngi_jax.data.image_locator import get_image_path
from ngi_jax.formats import tsv
from ngi_jax.splits import external, report
from ngi_jax.splits.methods import METHODS

SPLIT_DIRECTORY_NAME = "split"  # inside a training workdir
_METADATA_FILENAME = "split.json"


def save_split(
    rows: Sequence[Row],
    output_directory: Path,
    by: str,
    seed: int,
    input_paths: InputPaths = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes the labels, the subset of each row, each domain's text and the statistics.

    Args:
        rows: the result of `split_rows`.
        output_directory: an earlier split in it is overwritten.
        by: the method or path that produced `rows`.
        seed: the seed that produced `rows`.
        input_paths: the files that `rows` were loaded from, which are never replaced.
        overwrite: whether to replace files that were edited or are not from a split.

    Returns:
        The result of `report.compute_statistics`, with `by` and `seed`.

    Raises:
        ValueError: `OutputGuard` rejects a file, or the directory has another labels table.
    """
    files = [get_image_path(row.image) for row in rows]
    prefix_length = len(posixpath.commonpath([posixpath.dirname(file) for file in files]).rstrip("/")) + 1
    tables = {
        LABELS_FILENAME: tsv.encode_table(
            LABELS_HEADER,
            [(file, row.text, row.split, row.writer) for file, row in zip(files, rows, strict=True)],
        ),
        external.SPLIT_FILENAME: tsv.encode_table(
            ("file", "split"),
            [(file[prefix_length:], row.split) for file, row in zip(files, rows, strict=True)],
        ),
    }
    for domain in ("source", "target"):
        entries = report.count_lm_texts(rows, domain).most_common()
        tables[f"{domain}.tsv"] = tsv.encode_table(
            ("text", "count"), [(text, str(count)) for text, count in entries]
        )
    guard = OutputGuard("ngi-jax split", overwrite, _create_checksum_test(output_directory, tables))
    guard.check_paths([output_directory / name for name in (*tables, _METADATA_FILENAME)], input_paths)
    for path in find_labels_tables(output_directory):
        if path.name != LABELS_FILENAME:
            raise ValueError(f"{path} would be a second labels table; save the split in a new directory")

    statistics = {"by": by, "seed": seed if by in METHODS else None} | report.compute_statistics(rows)
    metadata = statistics | {
        "checksums": {name: _compute_checksum(content) for name, content in tables.items()}
    }
    for name, content in (
        *tables.items(),
        (_METADATA_FILENAME, f"{json.dumps(metadata, indent=1)}\n".encode()),
    ):
        guard.write_bytes(output_directory / name, content)
    return statistics


def _create_checksum_test(directory: Path, tables: Mapping[str, bytes]) -> Callable[[Path], bool]:
    """Returns a test of whether a file is as the last split wrote it, or already has its new content.

    The checksums are in the split's metadata, so that a run directory resumes after it was copied.
    """
    saved_checksums: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        saved_checksums = dict(json.loads((directory / _METADATA_FILENAME).read_bytes())["checksums"])

    def is_unedited_output(path: Path) -> bool:
        if path.name == _METADATA_FILENAME:
            return bool(saved_checksums)
        content = path.read_bytes()
        return content == tables[path.name] or _compute_checksum(content) == saved_checksums.get(path.name)

    return is_unedited_output


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
