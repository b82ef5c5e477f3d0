"""Loads a dataset: a labels table, ALTO or PAGE pages, images with `.gt.txt` files, or corrections."""

import glob
import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from core_jax.errors import prefix_errors
from core_jax.io import delimited
from core_jax.io.archives import TABLE_SUFFIXES, is_zip
from core_jax.io.images import EncodedImage
from core_jax.splits import VALIDATION_GROUP_STRIDE, normalize_split_name, select_validation_groups
from lm.tokens import normalize_text
from ngi_jax.data.image_locator import DatasetImageLocator
from ngi_jax.data.transcriptions import find_checked_lines, find_transcriptions
from ngi_jax.review.corrections import MERGED_FILENAME, is_corrections_file

# The labels table of the datasets that this package writes.
LABELS_FILENAME = "labels.tsv"
LABELS_HEADER = ("file", "text", "split", "writer")
_COLUMNS = {
    "file": ("file", "filename", "image", "path"),
    "text": ("text", "transcription", "label"),
    "split": ("split",),
    "writer": ("writer",),
    "lm": ("lm", "languagemodel", "ngram"),
    "line": ("line",),
    "x0": ("x0",),
}
# The splits that training and evaluation use by default, and those that `ngi-jax split` writes.
_KNOWN_SPLITS = frozenset({"train", "valid", "test", "target-text", "target-valid", "target-test", "unused"})
_SUPPORTED_INPUTS = (
    "a labels table, a corrections file, or a directory with a labels table, ALTO or PAGE files, "
    "or .gt.txt files"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Row:
    """One labeled image of a dataset."""

    image: EncodedImage
    text: str
    split: str = ""
    writer: str = ""
    lm: str = ""  # the language model for this image: a path or "none"
    weight: float = 1.0  # how often training draws this row, relative to the others


def load_rows(data: str | os.PathLike[str]) -> list[Row]:
    """Loads the rows of a dataset, without decoding its images.

    Args:
        data: a labels table, or a directory with `labels.tsv`, `labels.csv` or `labels.xlsx`. For any other
            directory, a zip file or an XML file, the rows are its transcribed lines. Skipped lines are logged
            with a reason. For a corrections file or the output directory of `ngi-jax merge`, the rows are the
            checked lines.

    Returns:
        At least one row, in file order.

    Raises:
        FileNotFoundError: `data` does not exist.
        ValueError: `data` is malformed or has no usable row.
    """
    path = Path(data)
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such dataset; expected {_SUPPORTED_INPUTS}")
    if is_corrections_file(path):
        return _load_checked_rows([path])
    if path.is_file() and path.suffix.lower() not in (".xml", ".zip"):
        return read_table(path)
    tables = find_labels_tables(path) if path.is_dir() else []
    if len(tables) == 2 and tables[1].suffix.lower() == ".xlsx":  # a workbook and its export
        workbook = tables.pop()
        logger.warning(
            "%s is used, and %s is not; pass the path of the table to use", tables[0], workbook.name
        )
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise ValueError(f"{path}: the directory has several labels tables ({names}); pass the path of one")
    if not tables and (path / MERGED_FILENAME).is_file():  # its XML files also contain unchecked predictions
        return _load_checked_rows([path / MERGED_FILENAME])
    return read_table(tables[0]) if tables else _load_transcribed_rows(path)


def load_matching_rows(pattern: str | os.PathLike[str]) -> list[Row]:
    """Returns the rows of all of `load_matching_datasets`."""
    return [row for _, rows in load_matching_datasets(pattern) for row in rows]


def load_matching_datasets(pattern: str | os.PathLike[str]) -> list[tuple[Path, list[Row]]]:
    """Calls `load_rows` on `pattern` if that path exists, else on each glob match in sorted order."""
    matches = [] if Path(pattern).exists() else sorted(glob.glob(os.fspath(pattern)))  # noqa: PTH207
    paths = list(map(Path, matches or [os.fspath(pattern)]))
    datasets = [(path, load_rows(path)) for path in paths if not is_corrections_file(path)]
    # Successive saves of one review repeat its lines, so corrections files are combined.
    if corrections_paths := list(filter(is_corrections_file, paths)):
        datasets.append((corrections_paths[0], _load_checked_rows(corrections_paths)))
    return datasets


def read_table(table: Path, required: Sequence[str] = ("file", "text")) -> list[Row]:
    """Parses a labels table or a manifest.

    Args:
        table: a TSV, CSV or XLSX file with a header. Its relative paths start at its own directory.
        required: the columns that must be present. A manifest does not require `text`.

    Returns:
        One row for each record.

    Raises:
        ValueError: the table is malformed or empty, or an image name is ambiguous.
    """
    locator, rows = DatasetImageLocator(table.parent), []
    resolve_lm_path = cache(partial(_resolve_lm_path, table.parent))
    with prefix_errors(table):
        content = delimited.decode_table(table.read_bytes(), _COLUMNS, required)
        if (records := delimited.parse_records(content, _COLUMNS, required)) is None:
            names = " and ".join(f"`{name}`" for name in required)
            first_line = content.strip().partition("\n")[0][:80]
            raise ValueError(
                f"no header line names the column{'s' * (len(required) > 1)} {names}; "
                f"the first line is {first_line!r}"
            )
        for line_number, cells in records:
            file, text, split, writer, lm, line_id, box_left = (cells.get(name, "") for name in _COLUMNS)
            if not file:
                raise ValueError(f"line {line_number} names no file")
            if line_id and file.lower().endswith(".xml"):
                file = f"{file}/{line_id}"
            elif line_id and box_left:
                raise ValueError(
                    f"line {line_number} is a detected line of {file}, and has no image of its own; "
                    "use `ngi-jax read --format alto` or `--format html` to correct pages"
                )
            rows.append(
                Row(
                    locator.find(file),
                    normalize_text(text),
                    normalize_split_name(split),
                    writer,
                    resolve_lm_path(lm),
                )
            )
        if not rows:
            raise ValueError("the table has no rows")
    if "text" in required:
        _log_unused_splits(table, rows)
    return rows


def _log_unused_splits(table: Path, rows: Sequence[Row]) -> None:
    row_counts = Counter(row.split for row in rows)
    if 0 < (unassigned_count := row_counts.pop("", 0)) < len(rows):
        logger.warning(
            "%s: %d of %d rows name no split, and only `--split all` uses them",
            table,
            unassigned_count,
            len(rows),
        )
    if unknown_splits := [split for split in row_counts if split not in _KNOWN_SPLITS]:
        logger.warning(
            "%s: %d of %d rows have a split other than train, valid or test (%s), "
            "and are unused unless `--split` selects them",
            table,
            sum(row_counts[split] for split in unknown_splits),
            len(rows),
            ", ".join(map(repr, unknown_splits[:5])) + ", ..." * (len(unknown_splits) > 5),
        )


def select_split(rows: Sequence[Row], split: str) -> list[Row]:
    """Returns the rows of `split`, or every row if it is "all".

    Raises:
        ValueError: no row belongs to `split`.
    """
    name = normalize_split_name(split)
    selected_rows = [row for row in rows if name in (row.split, "all")]
    if not selected_rows:
        available_splits = ", ".join([*sorted({row.split for row in rows} - {""}), "all"])
        raise ValueError(f"the dataset has no {split!r} rows; its splits are: {available_splits}")
    return selected_rows


def split_train_validation(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Selects the training and validation rows.

    Args:
        rows: a dataset. If no row has a split, all rows count as `train`.

    Returns:
        The `train` rows and the `valid` rows. Without `valid` rows, about 10% of `train` is held out.

    Raises:
        ValueError: there are no training rows, or too few to hold one out.
    """
    training = select_split(rows, "train" if any(row.split for row in rows) else "all")
    if validation := [row for row in rows if row.split == "valid"]:
        return training, validation
    holdout_mask = compute_holdout_mask(training)
    return (
        [row for row, is_held_out in zip(training, holdout_mask, strict=True) if not is_held_out],
        [row for row, is_held_out in zip(training, holdout_mask, strict=True) if is_held_out],
    )


def compute_holdout_mask(rows: Sequence[Row]) -> list[bool]:
    """Returns a mask of about 10% of `rows`, grouped by writer if there are enough writers."""
    writers = {row.writer for row in rows}
    is_grouped_by_writer = len(writers) >= VALIDATION_GROUP_STRIDE and all(writers)
    groups = [row.writer if is_grouped_by_writer else str(index) for index, row in enumerate(rows)]
    if len(groups) < 2:
        raise ValueError(f"too few training rows to hold one out: expected at least 2, got {len(groups)}")
    return select_validation_groups(groups)


def find_labels_tables(directory: Path) -> list[Path]:
    tables = sorted(path for path in directory.glob("*.*") if path.suffix.lower() in TABLE_SUFFIXES)
    return [path for path in tables if path.stem.lower() == "labels"]


def _resolve_lm_path(directory: Path, cell: str) -> str:
    if cell.lower() in ("", "none"):
        return cell.lower()
    paths = [directory / unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD")]
    return str(next(filter(Path.exists, paths), paths[0]))


def _load_checked_rows(paths: Sequence[Path]) -> list[Row]:
    return [Row(item.image, item.text, writer=item.page) for item in find_checked_lines(paths)]


def _load_transcribed_rows(data: Path) -> list[Row]:
    """Loads rows without a table. A directory named `train`, `valid` or `test` sets the split below it."""
    transcriptions = list(find_transcriptions(data))
    if not transcriptions:
        raise ValueError(
            f"{data}: found no labels.tsv, labels.csv or labels.xlsx, no usable line with text in ALTO or "
            "PAGE, and no image with a usable .gt.txt"
            + "; a labels table must be outside the zip file"
            * is_zip(data)
        )
    parent_names = (Path(str(item.image)).parts[len(data.parts) : -1] for item in transcriptions)
    splits = [
        next((name for name in map(normalize_split_name, names) if name in ("train", "valid", "test")), "")
        for names in parent_names
    ]
    default_split = "train" if any(splits) else ""
    return [
        Row(item.image, item.text, split or default_split, item.page)
        for item, split in zip(transcriptions, splits, strict=True)
    ]
