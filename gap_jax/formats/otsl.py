"""Tables to and from OTSL (Lysak et al., 2023), which has one tag for each slot of the grid.

`C` opens a cell; `L`, `U` and `X` continue the cell to the left, above, or both; `NL` ends a row. A table
with a header begins with `HEAD` and has `BODY` after its last header row.
"""

from collections.abc import Iterable, Sequence

from gap_jax.table import Cell, Table

TAGS = ("C", "L", "U", "X", "NL", "HEAD", "BODY")

# The tag names in the OTSL editions of PubTabNet and FinTabNet.
_ALIASES = {"fcel": "C", "ecel": "C", "lcel": "L", "ucel": "U", "xcel": "X", "nl": "NL"}


def to_otsl(table: Table) -> list[str]:
    """Serializes the structure of a table.

    Args:
        table: the table. Its texts are ignored.

    Returns:
        Tags from `TAGS`. The n-th `C` corresponds to `table.cells[n]`.
    """
    tags = ["HEAD"] if table.header_rows else []
    for row, indices in enumerate(table.grid.tolist()):
        for column, index in enumerate(indices):
            cell = table.cells[index]
            tags.append(("CL", "UX")[row > cell.row][column > cell.column])
        tags += ["NL", "BODY"] if row + 1 == table.header_rows else ["NL"]
    return tags


def from_otsl(tags: Iterable[str], texts: Sequence[str] | None = None) -> Table:
    """Parses OTSL tags.

    Args:
        tags: tags from `TAGS`, or `fcel`, `ecel`, `lcel`, `ucel`, `xcel` and `nl`.
        texts: one text for each `C` tag. By default the cells are empty.

    Returns:
        The table.

    Raises:
        ValueError: if `tags` violates the grammar, or `texts` has the wrong length.
    """
    tags = [_ALIASES.get(tag, tag) for tag in tags]
    rows = _split_rows(tags)
    cells = []
    for row, line in enumerate(rows):
        for column, tag in enumerate(line):
            if tag == "C":
                height = width = 1
                while column + width < len(line) and line[column + width] == "L":
                    width += 1
                while row + height < len(rows) and rows[row + height][column] == "U":
                    height += 1
                cells.append(Cell(row, column, height, width))
    if texts is not None:
        if len(texts) != len(cells):
            raise ValueError(f"the tags open {len(cells)} cells, but there are {len(texts)} texts")
        cells = [cell._replace(text=text) for cell, text in zip(cells, texts, strict=True)]
    header_rows = tags[: tags.index("BODY")].count("NL") if "BODY" in tags else 0
    table = Table.padded(cells, header_rows)
    # A table has exactly one serialization, so a round trip checks every rule of the grammar.
    expected_tags = to_otsl(table)
    if expected_tags != tags:
        index = next(
            i for i, (a, b) in enumerate(zip([*tags, ""], [*expected_tags, ""], strict=False)) if a != b
        )
        raise ValueError(f"OTSL tag {index} cannot be {tags[index]}: the tags before it do not allow that")
    return table


def _split_rows(tags: list[str]) -> list[list[str]]:
    rows: list[list[str]] = [[]]
    for tag in tags:
        if tag not in TAGS:
            raise ValueError(f"{tag!r} is no OTSL tag; they are {', '.join(TAGS)}")
        if tag == "NL":
            if len(rows[-1]) != len(rows[0]):
                raise ValueError(f"OTSL row {len(rows) - 1} has {len(rows[-1])} slots, not {len(rows[0])}")
            rows.append([])
        elif tag not in ("HEAD", "BODY"):
            rows[-1].append(tag)
    if rows.pop():
        raise ValueError("the last OTSL row has no NL")
    return rows
