"""The summary that `register-jax read` prints to standard error."""

from collections import Counter

import click

from ngi_jax.commands.error_reporter import describe_page
from register_jax.prediction import RegisterPage

_MAX_LISTED_PAGE_COUNT = 10
_DOUBT_MARKINGS = {"xlsx": "they are shaded", "html": "they are shaded", "jsonl": "see the field `doubtful`"}
_UNASSIGNED_LOCATIONS = {
    "csv": "CSV omits them, and the other formats include them",
    "xlsx": "see the sheet Unassigned",
    "jsonl": "see the field `unassigned`",
    "page": "they are outside the tables",
    "html": "they have dashed outlines",
}


class VolumeSummary:
    """Counts the columns of a volume, and what the user should check."""

    def __init__(self) -> None:
        self._column_names: dict[int, tuple[str, ...]] = {}
        self._row_counts, self._page_counts = Counter[int](), Counter[int]()
        self._cell_count = self._doubtful_count = self._unassigned_count = 0
        self._pages_without_table: list[str] = []

    def add_page(self, page: RegisterPage) -> None:
        self._unassigned_count += len(page.unassigned)
        self._page_counts.update({table.sheet for table in page.tables})
        if not page.tables:
            self._pages_without_table.append(describe_page(page.reading))
        for table in page.tables:
            self._column_names.setdefault(table.sheet, table.column_names)
            self._row_counts[table.sheet] += len(table.body_rows)
            body_cells = [cell for cell in table.cells if not cell.header]
            self._cell_count += len(body_cells)
            self._doubtful_count += sum(cell.is_doubtful for cell in body_cells)

    def print_messages(self, format_name: str) -> None:
        for sheet, names in sorted(self._column_names.items()):
            rows = _format_count(self._row_counts[sheet], "row")
            pages = _format_count(self._page_counts[sheet], "page")
            click.echo(f"sheet {sheet + 1}: {rows} on {pages}, with these columns for --lm:", err=True)
            for number, name in enumerate(names, 1):
                click.echo(f"{number:4}  {name or '(no header)'}", err=True)
        if page_names := self._pages_without_table:
            listed_names = page_names[:_MAX_LISTED_PAGE_COUNT] + ["..."] * (
                len(page_names) > _MAX_LISTED_PAGE_COUNT
            )
            print_note(
                f"no table was found on {_format_count(len(page_names), 'page')}: {'; '.join(listed_names)}"
            )
        if self._doubtful_count:
            marking = _DOUBT_MARKINGS.get(format_name, "XLSX and HTML shade them")
            print_note(f"{self._doubtful_count:,} of {self._cell_count:,} cells are doubtful; {marking}")
        if self._unassigned_count:
            lines = _format_count(self._unassigned_count, "line")
            print_note(f"{lines} in no cell; {_UNASSIGNED_LOCATIONS[format_name]}")


def print_note(message: str) -> None:
    click.echo(f"note: {message}", err=True)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
