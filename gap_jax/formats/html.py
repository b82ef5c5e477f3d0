"""Converts between `Table` and HTML."""

from collections.abc import Mapping, Sequence
from html import escape

from gap_jax.formats.markup import Section, find_tables, read_sections
from gap_jax.table import Cell, Table, check_table_size


def from_html(html: str) -> Table:
    """Parses the first table of an HTML page or fragment, with a browser's layout rules.

    Args:
        html: the page or fragment.

    Returns:
        The table. Cells have plain text with whitespace collapsed, and short rows are padded with empty
            cells.

    Raises:
        ValueError: if `html` has no `<table>`, cannot be parsed, or exceeds a size limit.
    """
    tables = find_tables(html)
    if not tables:
        raise ValueError("the HTML holds no <table>")
    return build_table(read_sections(tables[0]))


def build_table(sections: list[Section]) -> Table:
    """Assigns each cell the first free slot of its row, and clips spans at section ends and other cells."""
    cells: list[Cell] = []
    first_free_rows: list[int] = []  # for each column
    row = 0
    for section in sections:
        section_end = row + len(section.rows)
        for parsed_row in section.rows:
            column = 0
            for parsed_cell in parsed_row:
                while column < len(first_free_rows) and first_free_rows[column] > row:
                    column += 1
                spanned_columns = first_free_rows[column : column + parsed_cell.column_span]
                width = next(
                    (offset for offset, free_row in enumerate(spanned_columns) if free_row > row),
                    parsed_cell.column_span,
                )
                height = min(parsed_cell.row_span, section_end - row)
                check_table_size(len(cells), row + height, column + 1)
                first_free_rows[column : column + width] = [row + height] * width
                cells.append(Cell(row, column, height, width, parsed_cell.text))
                column += width
            row += 1
    row_count = max(first_free_rows, default=0)
    if sum(cell.row_span * cell.column_span for cell in cells) < row_count * len(first_free_rows):
        cells = _clip_column_spans(cells)
    header_rows = len(sections[0].rows) if sections and sections[0].tag == "thead" else 0
    return Table.padded(cells, min(header_rows, row_count))


def _clip_column_spans(cells: list[Cell]) -> list[Cell]:
    """Clips spans at the last column in which a cell starts, since `colspan=99` often means "all columns"."""
    end = max((cell.column + 1 for cell in cells), default=0)
    return [
        cell._replace(column_span=end - cell.column) if cell.column + cell.column_span > end else cell
        for cell in cells
    ]


def to_html(table: Table, details: Sequence[Mapping[str, object]] = ()) -> str:
    """Serializes a table as PubTabNet does, with `thead`, `tbody`, `tr` and `td` elements.

    Args:
        table: the table. Its text is escaped.
        details: additional HTML attributes for each cell of `table.cells`, or empty.

    Returns:
        A `<table>` element without an enclosing page.
    """
    rows: list[list[str]] = [[] for _ in range(table.rows)]
    for cell, cell_details in zip(table.cells, details or [{}] * len(table.cells), strict=True):
        spans = {"rowspan": cell.row_span, "colspan": cell.column_span}
        attributes = "".join(f' {name}="{span}"' for name, span in spans.items() if span > 1)
        attributes += "".join(f' {name}="{escape(str(value))}"' for name, value in cell_details.items())
        text = escape(cell.text, quote=False).replace("\n", "<br>")
        rows[cell.row].append(f"<td{attributes}>{text}</td>")
    lines = [f"<tr>{''.join(row)}</tr>" for row in rows]
    sections = {"thead": lines[: table.header_rows], "tbody": lines[table.header_rows :]}
    body = "".join(
        f"<{tag}>{''.join(section_lines)}</{tag}>" for tag, section_lines in sections.items() if section_lines
    )
    return f"<table>{body}</table>"
