"""The Python API for register recognition."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import batched
from typing import Self

from PIL import Image

from core_jax.io.image_results import collect_results
from core_jax.io.images import to_image_iterable
from core_jax.io.page_selection import PageSelection, PageSelectionLike
from gap_jax import Boxes, TableRecognizer
from gap_jax.structure import TableStructure
from ngi_jax import Recognizer
from ngi_jax.inference.segmentation import DocumentSource, PageError
from register_jax.grid_model import GridBundle
from register_jax.layout.double_page import DOUBLE_PAGE_MODES, DoublePageMode
from register_jax.prediction import RegisterPage, RegisterReading
from register_jax.segmentation import SegmentedPage, Segmenter
from register_jax.volume import ColumnLms, VolumeReader

type _ModelPath = str | os.PathLike[str] | None
type _Documents = DocumentSource | Iterable[DocumentSource]

_PAGES_PER_CHUNK = 24  # they vote on the columns and share batches; their crops are in memory together


class RegisterRecognizer:
    """Reads handwritten tables, each column with its own n-gram.

    >>> RegisterRecognizer.load().read("census.pdf", lm={"Surname": "surnames.txt"}).rows  # doctest: +SKIP
    """

    def __init__(self, handwriting: Recognizer, grid: TableRecognizer) -> None:
        self.handwriting, self.grid = handwriting, grid

    @classmethod
    def load(
        cls,
        model: _ModelPath = None,
        precision: str = "auto",
        detector: _ModelPath = None,
        grid_model: _ModelPath = None,
    ) -> Self:
        """Loads a recognizer.

        Args:
            model: as in `Recognizer.load`.
            precision: likewise.
            detector: likewise.
            grid_model: a table model's file or training directory. By default, the pretrained one.
        """
        return cls(Recognizer.load(model, precision, detector), TableRecognizer(GridBundle.load(grid_model)))

    def read(
        self,
        documents: _Documents,
        lm: ColumnLms | None = None,
        beam: int | None = None,
        *,
        pages: PageSelectionLike = None,
        adapt: bool = False,
        double_pages: DoublePageMode = "auto",
        keep_text: bool = False,
    ) -> RegisterReading:
        """Reads the pages of one volume.

        Args:
            documents: paths of images, TIFF, PDF, ALTO or PAGE files; PIL images; or NumPy arrays. A PAGE
                file with table cells keeps its grid.
            lm: the n-gram of each column, as in `Recognizer.read`. A key is a column's number, counted from
                1, or the text of its header. Other columns use the model's n-gram.
            beam: the beam size. By default, the model's setting.
            pages: the pages to read in each document, such as "1-3,7". By default, all.
            adapt: whether a column without an n-gram builds one from its confident lines, with which its
                doubtful lines are read again.
            double_pages: "join" reads an image as one table, "split" reads a table on each half, and "auto"
                splits it if both halves have the same columns.
            keep_text: whether a line that has text in its ALTO or PAGE file keeps it, with confidence 1.

        Raises:
            UnreadableImage: for the first page that cannot be read. `stream` yields the error instead.
            ValueError: an argument is invalid, or a key of `lm` matches no column or several.
        """
        results = self.stream(
            documents, lm, beam, pages=pages, adapt=adapt, double_pages=double_pages, keep_text=keep_text
        )
        return RegisterReading(tuple(collect_results(results)))

    def stream(
        self,
        documents: _Documents,
        lm: ColumnLms | None = None,
        beam: int | None = None,
        *,
        pages: PageSelectionLike = None,
        adapt: bool = False,
        double_pages: DoublePageMode = "auto",
        keep_text: bool = False,
        report_progress: Callable[[], object] | None = None,
    ) -> Iterator[RegisterPage | PageError]:
        """Like `read`, in bounded memory. `report_progress` is called when a page has been segmented.

        Returns:
            An iterator with one item per page, in order: its result, or an `UnreadableImage` error.
        """
        if double_pages not in DOUBLE_PAGE_MODES:
            raise ValueError(
                f"double_pages must be one of {', '.join(DOUBLE_PAGE_MODES)}, got {double_pages!r}"
            )
        lm = {} if lm is None else lm
        _validate_columns(lm)
        for source in lm.values() or [None]:  # raises the errors of `beam` and of the files before any page
            self.handwriting.stream([], source, beam)
        segmenter = Segmenter(
            PageSelection.parse(pages),
            partial(self.handwriting.detector.detect, include_marks=True),
            self._predict_structure,
            double_pages,
            keep_text,
        )
        volume = VolumeReader(lambda images, lms: self.handwriting.stream(images, lms, beam), lm, adapt)

        def segment_pages() -> Iterator[SegmentedPage | PageError]:
            for index, source in enumerate(to_image_iterable(documents)):
                for page in segmenter.segment_document(source, index):
                    if report_progress:
                        report_progress()
                    yield page

        def read_chunk(chunk: tuple[SegmentedPage | PageError, ...]) -> list[RegisterPage | PageError]:
            results = iter(volume.read_chunk([page for page in chunk if isinstance(page, SegmentedPage)]))
            return [page if isinstance(page, PageError) else next(results) for page in chunk]

        return (
            result
            for results in map(read_chunk, batched(segment_pages(), _PAGES_PER_CHUNK))
            for result in results
        )

    def _predict_structure(self, image: Image.Image, boxes: Boxes) -> TableStructure:
        (structure,) = self.grid.predict_structures([(image, boxes)])
        if isinstance(structure, ValueError):
            raise structure
        return structure


def _validate_columns(lm: object) -> None:
    if not isinstance(lm, Mapping):
        raise TypeError(
            f"lm must map columns to n-grams, as in {{1: 'surnames.txt'}}, got {type(lm).__name__}"
        )
    for key in lm:
        if not (isinstance(key, str) and key.strip()) and not (isinstance(key, int) and key >= 1):
            raise ValueError(f"a column must be a number from 1 or the text of a header, got {key!r}")
