"""Builds the results of register recognition without a model."""

from ngi_jax import LineReading, PageReading, Reading
from register_jax import RegisterCell, RegisterPage, RegisterTable

PAGE_SIZE = 600, 400
CELL_WIDTH, CELL_HEIGHT = 150, 60


def build_rectangle(x0, y0, x1, y1):
    return (x0, y0), (x1, y0), (x1, y1), (x0, y1)


def build_line(text, x, y, line_id):
    """A text that ends with `?` is doubtful."""
    reading = (
        Reading(text, 0.25, error_rate=0.5) if text.endswith("?") else Reading(text, 0.9, error_rate=0.01)
    )
    return LineReading(
        reading, build_rectangle(x, y, x + 130, y + 24), ((x, y + 18), (x + 130, y + 18)), line_id
    )


def build_page(rows, names=("Surname", "Age", ""), sheet=0, unassigned=(), **reading_fields):
    """Returns a page with a header row, and no table if `rows` is empty.

    A cell's text has a newline between its lines. None extends the cell to its left.
    """
    cells = []
    for row, texts in enumerate([names, *rows] if rows else []):
        for column, text in enumerate(texts):
            if text is None:
                continue
            span = 1 + (None in texts[column + 1 : column + 2])
            x, y = 20 + CELL_WIDTH * column, 40 + CELL_HEIGHT * row
            lines = tuple(
                build_line(line_text, x + 5, y + 4 + 26 * index, f"line_{row}_{column}_{index}")
                for index, line_text in enumerate(text.splitlines())
            )
            polygon = build_rectangle(x, y, x + CELL_WIDTH * span, y + CELL_HEIGHT)
            cells.append(RegisterCell(row, column, 1, span, row == 0, polygon, lines, 0.8))
    notes = tuple(
        build_line(text, 20 + 140 * index, 5, f"note_{index}") for index, text in enumerate(unassigned)
    )
    lines = (*(line for cell in cells for line in cell.lines), *notes)
    fields = {"file": "census.png", "size": PAGE_SIZE, "image_size": PAGE_SIZE} | reading_fields
    tables = (RegisterTable(sheet, tuple(names), tuple(cells)),) if rows else ()
    return RegisterPage(PageReading(lines=lines, **fields), tables, notes)
