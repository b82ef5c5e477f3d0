"""Converts a table to a pandas data frame."""

from statistics import mode
from typing import TYPE_CHECKING, Any

from gap_jax.formats.numbers import DecimalSeparator, Number, is_placeholder, parse_numbers
from gap_jax.table import Table

if TYPE_CHECKING:
    import pandas


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas requires pandas; run pip install '.[pandas]' in the checkout") from error
    return pandas


def build_dataframe(table: Table, decimal: DecimalSeparator | None = None) -> "pandas.DataFrame":
    """See `TableReading.to_pandas`. `attrs["number_formats"]` has each column's most common format."""
    pandas = import_pandas()
    numbers = parse_numbers(table, decimal).numbers
    columns = [_list_values(table, column, numbers) for column in range(table.columns)]
    frame = pandas.DataFrame(dict(enumerate(pandas.Series(values) for values in columns)))
    header = [[table.cells[index].text for index in row] for row in table.grid[: table.header_rows]]
    if len(header) > 1:
        # As in pandas' own MultiIndex columns, a label that spans levels is followed by empty strings.
        for row, column in zip(
            *(table.grid[1 : len(header)] == table.grid[: len(header) - 1]).nonzero(), strict=True
        ):
            header[row + 1][column] = ""
        frame.columns = pandas.MultiIndex.from_arrays(header)
    elif header:
        frame.columns = header[0]
    frame.attrs["number_formats"] = [
        mode([numbers[index].format for index in indices if index in numbers] or [None])
        for indices in table.grid.T.tolist()
    ]
    return frame


def _list_values(table: Table, column: int, numbers: dict[int, Number]) -> list[Any]:
    """Repeats a label in each row that it spans. A number occurs once, so that the column's sum is right."""
    indices = table.grid[table.header_rows :, column].tolist()
    has_numbers = any(index in numbers for index in indices)
    values: list[Any] = []
    for row, index in enumerate(indices, table.header_rows):
        cell = table.cells[index]
        if cell.column != column or not cell.text or (has_numbers and is_placeholder(cell.text)):
            values.append(None)
        elif index in numbers:
            values.append(numbers[index].value if cell.row == row or column == 0 else None)
        else:
            values.append(cell.text)
    return values
