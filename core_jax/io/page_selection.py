"""A selection of page numbers, such as `1-3,7`."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class PageSelection:
    """Page numbers, counted from 1.

    Attributes:
        ranges: (first, last) pairs. Both ends are included.
    """

    ranges: tuple[tuple[int, int], ...] = ((1, sys.maxsize),)

    @classmethod
    def parse(cls, pages: "PageSelectionLike") -> "PageSelection":
        """Converts a text such as "1-3,7,10-", a page number or several, or None for all pages.

        Raises:
            ValueError: `pages` is malformed or empty, or has a number below 1 or a descending range.
        """
        if pages is None or isinstance(pages, PageSelection):
            return pages or cls()
        is_iterable = isinstance(pages, Iterable) and not isinstance(pages, str)
        text = ",".join(map(str, pages)) if is_iterable else str(pages)  # type: ignore[arg-type]
        ranges = []
        for part in text.split(","):
            match = re.fullmatch(r"\s*(\d+)\s*(?:([-–])\s*(\d*)\s*)?", part)
            first = int(match[1]) if match else 0
            last = int(match[3] or sys.maxsize) if match and match[2] else first
            if not 1 <= first <= last:
                raise ValueError(
                    f"pages must be page numbers from 1 and ascending ranges, such as 1-3,7,10-, got {text!r}"
                )
            ranges.append((first, last))
        return cls(tuple(ranges))

    def list_numbers(self, page_count: int) -> list[int]:
        """Returns the selected pages of a document in ascending order, each once.

        Raises:
            ValueError: the document has none of the selected pages.
        """
        numbers = {n for first, last in self.ranges for n in range(first, min(last, page_count) + 1)}
        if not numbers:
            raise ValueError(
                f"the first selected page is {min(self.ranges)[0]:,}, but the page count is {page_count:,}"
            )
        return sorted(numbers)


type PageSelectionLike = PageSelection | str | int | Iterable[int] | None
