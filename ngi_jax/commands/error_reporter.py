"""Reports the unreadable images, pages and lines of a command."""

import logging
import sys

from core_jax.io.images import EncodedImage, UnreadableImage
from ngi_jax.pages.results import PageReading

logger = logging.getLogger(__name__)


class ErrorReporter:
    """Prints each distinct error once to standard error.

    Attributes:
        failed: whether any error was reported.
    """

    def __init__(self) -> None:
        self.failed, self._line_count, self._unread_line_count = False, 0, 0
        self._reported_messages: set[str] = set()

    def report_page(self, page: PageReading | UnreadableImage) -> PageReading | None:
        """Reports the errors of `page` and its lines. Returns `page`, or None if it is an error."""
        if isinstance(page, UnreadableImage):
            self._report_error(f"error: {page}")
            return None
        if page.kind != "crop":
            name = describe_page(page)
            if page.kind == "detected" and not page.lines:
                logger.warning("%s: no writing was found", name)
            self._line_count += len(page.lines)
            for line in page.lines:
                if line.error:
                    self._unread_line_count += 1
                    self._report_error(f"skipped {name}/{line.id}: {line.error}")
        return page

    def report_image(self, image: EncodedImage, error: UnreadableImage) -> None:
        from ngi_jax.pages.page import LineImage  # imports lxml, which plain images do not need

        if isinstance(image, LineImage) and image.geometry_error:
            self._report_error(f"skipped {error}")
        else:
            self._report_error(f"error: {(isinstance(image, LineImage) and image.page.load_error) or error}")

    def report_unread_line_count(self) -> None:
        if count := self._unread_line_count:
            self._report_error(f"error: {count:,} of {self._line_count:,} page lines were not read")

    def _report_error(self, message: str) -> None:
        self.failed = True
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            print(message, file=sys.stderr)  # unlike `click.echo`, it is redirected above a progress bar


def describe_page(page: PageReading) -> str:
    return f"{page.file}: page {page.number}" if page.page_count > 1 else page.file
