"""Batches the lines of successive pages, and reassembles the pages from the readings."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NoReturn

import numpy as np
from PIL import Image

from ngi_jax.inference.segmentation import DocumentSource, PageError, SegmentedPage, Segmenter
from ngi_jax.pages.results import PageReading
from ngi_jax.prediction import Reading

type IndexedImage = tuple[int, np.ndarray]  # a document's position in the input, and one of its lines


def segment_documents(
    documents: Iterable[DocumentSource], segmenter: Segmenter, use_workers: bool
) -> Iterator[SegmentedPage | PageError]:
    """Segments documents lazily, in order.

    Args:
        documents: the inputs. The iterable may be infinite.
        segmenter: the settings.
        use_workers: whether a long list of inputs is segmented in worker processes, except for the documents
            that need the detector or have several pages.
    """
    if not (use_workers and isinstance(documents, Sized)):
        for index, source in enumerate(documents):
            yield from segmenter.segment_document(source, index)
        return
    from core_jax.io.parallel_map import map_in_parallel  # imports joblib, which is slow

    segment = partial(_segment_without_detector, replace(segmenter, detect_lines=_reject_detection))
    results = map_in_parallel(segment, enumerate(documents), len(documents))
    for index, (source, result) in enumerate(zip(documents, results, strict=True)):
        yield from [result] if result else segmenter.segment_document(source, index)


def read_segmented_pages(
    pages: Iterable[SegmentedPage | PageError],
    search: Callable[[Iterator[IndexedImage]], Iterator[Reading]],
    report_progress: Callable[[], object] | None = None,
) -> Iterator[PageReading | PageError]:
    """Returns each of `pages` with its readings. `search` is called at once, and must be lazy."""
    pending = deque[PageReading | PageError]()

    def iterate_images() -> Iterator[IndexedImage]:
        for item in pages:
            page, images = (item, []) if isinstance(item, PageError) else item
            pending.append(page)
            # A page without lines has a blank one, so that every page is triggered by a reading.
            yield from ((page.index, image) for image in images or [np.zeros((0, 0), np.uint8)])
            if report_progress:
                report_progress()

    def assemble_pages(readings: Iterator[Reading]) -> Iterator[PageReading | PageError]:
        for first in readings:
            if isinstance(page := pending.popleft(), PageError) or not page.lines:
                yield page
                continue
            pairs = zip(page.lines, [first, *islice(readings, len(page.lines) - 1)], strict=True)
            lines = tuple(
                line if line.error or line.text else replace(line, reading=reading) for line, reading in pairs
            )
            yield replace(page, lines=lines)

    return assemble_pages(search(iterate_images()))


def _segment_without_detector(segmenter: Segmenter, item: tuple[int, DocumentSource]) -> SegmentedPage | None:
    """Returns None for a document that the main process must segment, or whose error it must report."""
    result = next(segmenter.segment_document(item[1], item[0]))
    return result if isinstance(result, SegmentedPage) and result.page.page_count == 1 else None


def _reject_detection(image: Image.Image) -> NoReturn:
    raise ValueError("a worker process has no line detector")
