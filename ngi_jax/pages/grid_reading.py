"""The recognized text of a page whose lines are arranged in tables."""

from dataclasses import dataclass

from ngi_jax.pages.grid import GridTable
from ngi_jax.pages.results import PageReading


@dataclass(frozen=True)
class GridPageReading(PageReading):
    """A page with tables. PAGE output and the review page include them.

    Attributes:
        tables: in the units of `size`.
        has_own_grid: whether `tables` are those of the PAGE file that was read.
    """

    tables: tuple[GridTable, ...] = ()
    has_own_grid: bool = False


def get_tables(page: PageReading) -> tuple[GridTable, ...]:
    return page.tables if isinstance(page, GridPageReading) else ()
