"""The Python API for table recognition."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any, Self

from PIL import Image

from core_jax.io.documents import DocumentPage, iter_pages
from core_jax.io.image_results import collect_results
from core_jax.io.images import (
    ImageSource,
    UnreadableImage,
    format_file_error,
    is_single_image,
    load_grayscale,
    to_image_iterable,
)
from core_jax.io.page_selection import PageSelection, PageSelectionLike
from gap_jax.boxes import Boxes
from gap_jax.bundle import ModelBundle
from gap_jax.detection.network import DetectorBundle
from gap_jax.formats.words import find_words_file, load_words, to_boxes
from gap_jax.inference.documents import LoadedPage, PageResult, read_documents
from gap_jax.inference.engine import Engine
from gap_jax.inference.page_analyzer import PageAnalysis, PageAnalyzer
from gap_jax.pages.layout import LAYOUTS, Layout
from gap_jax.prediction import PageReading, TableReading
from gap_jax.structure import TableStructure

type Words = str | os.PathLike[str] | Boxes | Sequence[Any] | Mapping[str, Any] | None
"""One image's text boxes: the path of a words file, its parsed JSON content, or `Boxes`."""

type _Images = ImageSource | Iterable[ImageSource]

_PDF_DPI = 144


class TableRecognizer:
    """Recognizes the structure of tables in images, and finds them in documents.

    >>> TableRecognizer.load().read("table.png", words="table.tsv")[0].html  # doctest: +SKIP
    """

    def __init__(self, model: ModelBundle, detector: DetectorBundle | None = None) -> None:
        self.model = model
        self._engine = Engine(model)
        self._analyzer = PageAnalyzer(detector)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] | None = None, detector: str | os.PathLike[str] | None = None
    ) -> Self:
        """Loads a recognizer.

        Args:
            model: a model file or a training directory. Defaults to the pretrained model.
            detector: the same for the table detector.

        Raises:
            ValueError: if `model` is not a valid table model, or `detector` not a valid detector.
        """
        return cls(ModelBundle.load(model), DetectorBundle.load(detector) if detector else None)

    def read(self, images: _Images, words: Words | Iterable[Words] = None) -> list[TableReading]:
        """Recognizes one table in each image.

        Args:
            images: a path, PIL image or NumPy array, or an iterable of them.
            words: the text boxes of a single image, or one entry per image. An entry is a words file, a list
                of `{"bbox": [x0, y0, x1, y1], "text": ...}`, `Boxes`, or None. None uses `NAME_words.json`
                or `NAME_words.tsv` in the image's directory if one exists, and OCR otherwise. Boxes that
                do not lie on the image's text are corrected or rejected.

        Returns:
            One `TableReading` per image, in input order.

        Raises:
            UnreadableImage: for the first table that cannot be read. `stream` yields the error instead.
            ValueError: if `words` does not have one entry per image.
        """
        return collect_results(self.stream(images, words))

    def stream(
        self, images: _Images, words: Words | Iterable[Words] = None
    ) -> Iterator[TableReading | UnreadableImage]:
        """Recognizes any number of tables lazily, in bounded memory.

        Args:
            images: as in `read`.
            words: as in `read`.

        Yields:
            For each image, in input order, a `TableReading`, or an `UnreadableImage` if it cannot be read.
        """

        def load_images() -> Iterator[LoadedPage]:
            for index, (source, entry) in enumerate(_pair_images_with_words(images, words)):
                page: DocumentPage | UnreadableImage
                try:
                    page = DocumentPage(image := load_grayscale(source), 1, 1, image.size)
                except (ValueError, OSError) as error:
                    page = UnreadableImage(source, index, error)
                yield LoadedPage(index, source, page, partial(self._analyze_page, source, entry, "table"))

        for _, result in read_documents(self._engine, load_images(), join=False):
            yield result if isinstance(result, UnreadableImage) else result.tables[0]

    def predict_structures(
        self, tables: Iterable[tuple[Image.Image, Boxes]]
    ) -> Iterator[TableStructure | ValueError]:
        """Runs the network alone, without correcting the boxes or the grid.

        Args:
            tables: pairs of an upright image in mode L and its boxes, whose texts may be empty.

        Returns:
            An iterator with each table's grid and box assignment, or the error of one that is too large.
        """
        return self._engine.predict_structures(tables)

    def read_pages(
        self,
        documents: _Images,
        pages: PageSelectionLike = None,
        *,
        words: Words | Iterable[Words] = None,
        layout: Layout = "page",
        join: bool = True,
    ) -> list[PageReading]:
        """Finds and recognizes the tables on each page.

        Args:
            documents: a PDF, TIFF or image file, a PIL image or a NumPy array, or an iterable of them.
            pages: the pages of each document to read, such as "1-3,7". By default, all.
            words: as in `read`, for documents of one page. A PDF's text layer is used where it is sound.
            layout: "page" detects the tables, "table" reads each page as one table, and "auto" does the
                latter for an image that shows little else.
            join: whether a table that continues on the next page becomes one table, on its first page.

        Returns:
            One `PageReading` per page, in input order.

        Raises:
            UnreadableImage: for the first page that cannot be read. `stream_pages` yields the error instead.
            ValueError: if `pages`, `layout` or the number of `words` is invalid.
        """
        results = self.stream_pages(documents, pages, words=words, layout=layout, join=join)
        return collect_results(result for _, result in results)

    def stream_pages(
        self,
        documents: _Images,
        pages: PageSelectionLike = None,
        *,
        words: Words | Iterable[Words] = None,
        layout: Layout = "page",
        join: bool = True,
        on_page: Callable[[], object] = lambda: None,
    ) -> Iterator[PageResult]:
        """Like `read_pages`, but lazily and in bounded memory.

        `on_page` is called after each page is analyzed, which can be many pages before its result.

        Yields:
            The index of a document, with a `PageReading` or with an `UnreadableImage` for a document, page
            or table that cannot be read.
        """
        if layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, got {layout!r}")
        selection = PageSelection.parse(pages)

        def load_pages() -> Iterator[LoadedPage]:
            for index, (source, entry) in enumerate(_pair_images_with_words(documents, words)):
                for page in iter_pages(source, selection, index, _PDF_DPI):
                    yield LoadedPage(index, source, page, partial(self._analyze_page, source, entry, layout))
                    on_page()

        return read_documents(self._engine, load_pages(), join)

    def _analyze_page(
        self, source: ImageSource, words: Words, layout: Layout, page: DocumentPage
    ) -> PageAnalysis:
        if page.page_count > 1 and words is not None:
            raise ValueError(f"words gives the boxes of one page, but the page count is {page.page_count:,}")
        if (
            words is None
            and isinstance(source, str | os.PathLike)
            and page.page_count == 1
            and not page.is_pdf
        ):
            words = find_words_file(Path(source))
        boxes = None if words is None else _load_boxes(words, page.image.size)
        return self._analyzer.analyze_page(page, boxes, layout)


def _load_boxes(words: Words, size: tuple[int, int]) -> Boxes:
    if not isinstance(words, str | os.PathLike):
        return words if isinstance(words, Boxes) else to_boxes(words, size)
    try:
        return load_words(words, size)
    except OSError as error:  # name the words file; otherwise the error is attributed to the image
        raise ValueError(format_file_error(words, error)) from error


def _pair_images_with_words(images: _Images, words: Any) -> Iterable[tuple[ImageSource, Words]]:
    sources = to_image_iterable(images)
    if words is None:
        return ((source, None) for source in sources)
    if is_single_image(images) or isinstance(words, str | os.PathLike | Boxes | Mapping):
        words = [words]
    if isinstance(sources, Sized) and isinstance(words, Sized) and len(sources) != len(words):
        raise ValueError(
            f"words must have one entry for each image, got {len(words):,} for {len(sources):,} images"
        )
    return zip(sources, words, strict=True)
