"""The Python API for handwriting recognition."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import cached_property
from itertools import chain, tee
from operator import itemgetter
from typing import TYPE_CHECKING, Self

import numpy as np

from core_jax.backend.policy import get_policy
from core_jax.io.image_results import collect_results
from core_jax.io.images import ImageSource, UnreadableImage, to_image_iterable
from core_jax.io.page_selection import PageSelection, PageSelectionLike
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference.engine import DeviceTable, Engine, LmSelection
from ngi_jax.inference.lm_cache import DeviceLmCache, LmSource
from ngi_jax.language import loading
from ngi_jax.pages.results import PageReading
from ngi_jax.prediction import Reading
from ngi_jax.preprocessing.pipeline import preprocess_images

if TYPE_CHECKING:
    from ngi_jax.detection.detector import LineDetector
    from ngi_jax.inference.segmentation import DocumentSource, LayoutMode, PageError

MAX_BEAM_SIZE = 64
# An accelerator's throughput is about twenty times the preprocessing throughput of one CPU core.
_PREPROCESSING_WORKER_COUNT = min(12, max(1, (os.cpu_count() or 1) * 3 // 4))


class Recognizer:
    """Recognizes handwritten words, lines and pages.

    >>> readings = Recognizer.load().read(["a.png", "b.png"], lm="surnames.txt")  # doctest: +SKIP
    >>> pages = Recognizer.load().read_pages("letters.pdf")  # doctest: +SKIP
    """

    def __init__(self, model: ModelBundle, precision: str = "auto") -> None:
        self.model = model
        self._engine = Engine(model, precision)
        self._lm_cache = DeviceLmCache(self._engine)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        precision: str = "auto",
        detector: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Loads a recognizer.

        Args:
            model: a model file, a training directory, or "small" for the faster pretrained model. By default,
                the more accurate one.
            precision: "float32", "bfloat16" or "int8". "auto" is int8 on a CPU, bfloat16 on an accelerator.
            detector: a line detector's model file or training directory. By default, the pretrained one.

        Returns:
            A recognizer whose parameters are on all local devices.
        """
        recognizer = cls(ModelBundle.load(model), precision)
        if detector:
            recognizer.detector = _load_detector(detector)
        return recognizer

    def read(
        self,
        images: ImageSource | Iterable[ImageSource],
        lm: LmSource | Iterable[LmSource] = None,
        beam: int | None = None,
        n_best: int = 1,
    ) -> list[Reading]:
        """Recognizes the text in each image.

        Args:
            images: paths, PIL images or NumPy arrays, each of one word or line.
            lm: an `NgramModel`; the path of an ARPA file, a word list or a `text`/`count` table; or "none"
                for no n-gram. By default, the model's n-gram. A list of these sets one per image.
            beam: the beam size; 1 is greedy search. By default, the model's setting.
            n_best: above 1, the maximum number of `alternatives` per reading. The beam size is raised to it.

        Returns:
            One reading per image, in order.

        Raises:
            UnreadableImage: for the first image that cannot be read. `stream` yields the error instead.
            ValueError: if `beam` or `n_best` is out of range, an `lm` file is invalid, or a list of n-grams
                does not have one per image.
        """
        return collect_results(self.stream(images, lm, beam, n_best))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        lm: LmSource | Iterable[LmSource] = None,
        beam: int | None = None,
        n_best: int = 1,
    ) -> Iterator[Reading | UnreadableImage]:
        """Recognizes any number of images in bounded memory. The arguments are those of `read`.

        Returns:
            An iterator with one item per image, in order: its reading, or its `UnreadableImage` error.
        """
        images, lm = _match_lms(to_image_iterable(images), lm)
        errors = deque[UnreadableImage | None]()
        worker_count = 1 if get_policy().is_cpu else _PREPROCESSING_WORKER_COUNT
        preprocessed = preprocess_images(images, self.model.architecture.height, errors.append, worker_count)
        readings = self._search(enumerate(preprocessed), lm, beam, n_best)
        return (errors.popleft() or reading for reading in readings)

    def read_pages(
        self,
        documents: "DocumentSource | Iterable[DocumentSource]",
        lm: LmSource | Iterable[LmSource] = None,
        beam: int | None = None,
        n_best: int = 1,
        *,
        pages: PageSelectionLike = None,
        layout: "LayoutMode" = "auto",
        keep_text: bool = False,
    ) -> list[PageReading]:
        """Finds and recognizes the lines of each page. `lm`, `beam` and `n_best` are as in `read`.

        Args:
            documents: paths of images, TIFF, PDF, ALTO or PAGE files; PIL images; or NumPy arrays.
            lm: one n-gram, or a list with one per document.
            beam: the beam size.
            n_best: the maximum number of alternatives per line.
            pages: the pages to read in each document, such as "1-3,7" or [1, 2]. By default, all.
            layout: "page" detects the lines, "line" reads each page as one word or line, and "auto" decides
                for each page. An ALTO or PAGE file defines its own lines.
            keep_text: whether a line that has text in its ALTO or PAGE file keeps it, with confidence 1.

        Returns:
            The pages of all documents, in order.

        Raises:
            UnreadableImage: for the first page that cannot be read. `stream_pages` yields the error instead.
            ValueError: if an argument is invalid.
        """
        return collect_results(
            self.stream_pages(documents, lm, beam, n_best, pages=pages, layout=layout, keep_text=keep_text)
        )

    def stream_pages(
        self,
        documents: "DocumentSource | Iterable[DocumentSource]",
        lm: LmSource | Iterable[LmSource] = None,
        beam: int | None = None,
        n_best: int = 1,
        *,
        pages: PageSelectionLike = None,
        layout: "LayoutMode" = "auto",
        keep_text: bool = False,
        report_progress: Callable[[], object] | None = None,
    ) -> "Iterator[PageReading | PageError]":
        """Reads any number of pages in bounded memory. The lines of successive pages share batches.

        The arguments are those of `read_pages`. `report_progress` is called when a page has been segmented;
        its result follows some pages later.

        Returns:
            An iterator with one item per page, in order: its reading, or an `UnreadableImage` error. A
            document that cannot be opened has one error. Both types have the document's `index`.
        """
        from ngi_jax.inference import page_stream, segmentation  # imports lxml, which `read` does not need

        if layout not in segmentation.LAYOUT_MODES:
            raise ValueError(f"layout must be one of {', '.join(segmentation.LAYOUT_MODES)}, got {layout!r}")
        segmenter = segmentation.Segmenter(
            self.model.architecture.height,
            layout,
            PageSelection.parse(pages),
            lambda image: self.detector.detect(image),  # loads the detector at the first page
            keep_text,
        )
        sources, lm = _match_lms(to_image_iterable(documents), lm)
        return page_stream.read_segmented_pages(
            page_stream.segment_documents(sources, segmenter, use_workers=not get_policy().is_cpu),
            lambda images: self._search(images, lm, beam, n_best),
            report_progress,
        )

    @cached_property
    def detector(self) -> "LineDetector":
        """The line detector. The pretrained one is loaded at its first use."""
        return _load_detector("shipped")

    def _search(
        self,
        indexed_images: Iterator[tuple[int, np.ndarray]],
        lm: LmSource | list[LmSource],
        beam: int | None,
        n_best: int,
    ) -> Iterator[Reading]:
        """Validates the arguments, and reads normalized images lazily. An image's index selects from `lm`."""
        for name, value in (("beam", beam), ("n_best", n_best)):
            if value is not None and not 1 <= value <= MAX_BEAM_SIZE:
                raise ValueError(f"{name} must be between 1 and {MAX_BEAM_SIZE}, got {value}")
        config = replace(self.model.search, beam=max(beam or self.model.search.beam, n_best))
        lazy_groups = self._lm_cache.load_groups(lm if isinstance(lm, list) else [lm])
        groups = chain([next(lazy_groups)], lazy_groups)  # raises the errors in the first group's files now

        def generate_readings() -> Iterator[Reading]:
            lookahead: list[tuple[int, np.ndarray]] = []
            start = 0

            def select_images(selections: list[LmSelection]) -> Iterator[tuple[LmSelection, np.ndarray]]:
                for index, image in chain([lookahead.pop()] if lookahead else [], indexed_images):
                    if (offset := index - start if isinstance(lm, list) else 0) >= len(selections):
                        lookahead.append((index, image))
                        return
                    yield selections[offset], image

            for user_lm_table, selections in groups:
                pairs, same_pairs = tee(select_images(selections))
                images, image_lms = map(itemgetter(1), pairs), map(itemgetter(0), same_pairs)
                yield from self._engine.read(
                    images, self._default_lm_table, config, user_lm_table, image_lms, n_best
                )
                start += len(selections)

        return generate_readings()

    @cached_property
    def _default_lm_table(self) -> DeviceTable:
        return self._engine.put_on_device(loading.compile_cached_table(self.model.ngram, self.model.alphabet))


def _load_detector(model: str | os.PathLike[str]) -> "LineDetector":
    from ngi_jax.detection.detector import LineDetector

    return LineDetector.load(model)


def _match_lms(
    images: Iterable[ImageSource], lm: LmSource | Iterable[LmSource]
) -> tuple[Iterable[ImageSource], LmSource | list[LmSource]]:
    """Returns `images`, and `lm` as one n-gram or as a list that is checked to have one per image."""
    if isinstance(lm, Iterable) and not isinstance(lm, str | bytes | Mapping):
        return _check_image_count(images, len(lms := list(lm))), lms
    return images, lm  # type: ignore[return-value]


def _check_image_count(images: Iterable[ImageSource], lm_count: int) -> Iterable[ImageSource]:
    """Returns `images`, checking that there are `lm_count` of them: lazily if the iterable has no length."""
    mismatch_error = ValueError(
        f"a list passed as lm must have one n-gram for each image, but its length is {lm_count:,}; "
        "use NgramModel.estimate to build one n-gram from a list of texts"
    )
    if isinstance(images, Sized):
        if len(images) != lm_count:
            raise mismatch_error
        return images

    def count_images() -> Iterator[ImageSource]:
        image_count = 0
        for image_count, image in enumerate(images, 1):
            if image_count > lm_count:
                break
            yield image
        if image_count != lm_count:
            raise mismatch_error

    return count_images()
