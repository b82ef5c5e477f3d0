"""Encodes TSV that round-trips through both `core_jax.io.delimited` and spreadsheet applications."""

import csv
import io
from collections.abc import Iterable, Sequence

from core_jax.io.delimited import escape_formula, unescape_formula


def encode_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """Returns `header` and `rows` as UTF-8 encoded TSV."""
    # Only a cell that the parser would unescape is escaped, so that other programs get the labels verbatim.
    rows = (
        [cell if unescape_formula(cell) == cell else escape_formula(cell) for cell in row] for row in rows
    )
    csv.writer(body := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(rows)
    if '"' in body.getvalue():  # a quoted header tells the parser that quotes are syntax, not literal text
        header = [f'"{name}"' for name in header]
    return ("\t".join(header) + "\n" + body.getvalue()).encode()
