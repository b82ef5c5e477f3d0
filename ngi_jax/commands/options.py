"""The recognizer options and error reporting that `ngi-jax read` and `ngi-jax evaluate` have in common."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from core_jax.backend.runtime import prepare_process
from core_jax.cli.output_options import list_model_inputs
from core_jax.cli.progress import track_progress
from core_jax.io.images import EncodedImage, UnreadableImage
from lm import NgramModel
from ngi_jax.commands.error_reporter import ErrorReporter
from ngi_jax.language.loading import load_ngram, load_table
from ngi_jax.language.selection import LmChoice, list_lm_paths
from ngi_jax.pages.results import PageReading
from ngi_jax.prediction import Reading

if TYPE_CHECKING:
    from ngi_jax.inference.segmentation import DocumentSource

logger = logging.getLogger(__name__)


model_option = click.option(
    "--model",
    metavar="M",
    help="A model file, a training directory, or `small` for the faster pretrained model. "
    "[default: the pretrained model]",
)
keep_text_option = click.option(
    "--keep-text",
    is_flag=True,
    help="Keep the text that ALTO or PAGE files already have, and read only their empty lines.",
)
beam_option = click.option(
    "--beam", type=int, metavar="N", help="Beam size; 1 is greedy decoding. [default: the model's]"
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "bfloat16", "int8"], case_sensitive=False),
    default="auto",
    help="[default: int8 on a CPU, bfloat16 on an accelerator]",
)
detector_option = click.option(
    "--detector",
    metavar="M",
    help="A line detector's model file or training directory. [default: the pretrained detector]",
)


def add_recognizer_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates `command` with `--model`, `--lm`, `--beam` and `--precision`."""
    lm_option = click.option(
        "--lm",
        multiple=True,
        metavar="FILE",
        help="A word list, a text/count table, an ARPA file, or `none`. Repeat it to mix several "
        "with equal weights. An `lm` value in an input table takes precedence. "
        "[default: the model's n-gram]",
    )
    options = [model_option, lm_option, beam_option, precision_option]
    for option in reversed(options):
        command = option(command)
    return command


def resolve_lms(row_lms: Sequence[str], lm_options: Sequence[str]) -> list[LmChoice]:
    """Returns each image's language model: its entry in `row_lms` if nonempty, and otherwise `lm_options`."""
    paths = tuple(dict.fromkeys(lm_options))
    if len(paths) > 1 and "none" in map(str.lower, paths):
        raise ValueError("--lm none disables the n-gram, so it cannot be combined with another --lm")
    if paths and row_lms and all(row_lms):
        logger.warning("--lm %s is ignored: every row has a value in the `lm` column", ", ".join(paths))
    default_lm = paths if len(paths) > 1 else next(iter(paths), None)
    return [row_lm or default_lm for row_lm in row_lms]


def list_recognizer_inputs(model: str | None, lms: Sequence[LmChoice]) -> Iterator[str | Path]:
    """Yields the model and language model files that the recognizer reads."""
    yield from list_model_inputs("ngi_jax", model)
    for lm in set(lms):
        yield from list_lm_paths(lm)


class ReportingRecognizer:
    """Wraps a `Recognizer`, and reports the errors in its results.

    Attributes:
        recognizer: the loaded recognizer.
        errors: the errors so far.
    """

    def __init__(
        self, model: str | None, precision: str, beam: int | None, detector: str | None = None
    ) -> None:
        from ngi_jax.inference.recognizer import Recognizer  # imports JAX

        prepare_process()
        self.recognizer, self._beam_size = Recognizer.load(model, precision, detector), beam
        self.errors = ErrorReporter()

    def read(self, images: Sequence[EncodedImage], lms: Sequence[LmChoice]) -> Iterator[Reading | None]:
        """Reads word or line images lazily, each with its item of `lms`. An unreadable image yields None."""
        results = self.recognizer.stream(images, self._load_lms(lms), self._beam_size, 1)
        return (
            self.errors.report_image(image, result) if isinstance(result, UnreadableImage) else result  # type: ignore[func-returns-value]
            for result, image in zip(track_progress(results, len(images)), images, strict=True)
        )

    def read_pages(
        self, sources: "Sequence[DocumentSource]", lms: Sequence[LmChoice], n_best: int, **options: Any
    ) -> Iterator[tuple[int, PageReading | None]]:
        """Reads documents lazily, each with its item of `lms`. `options` are those of `stream_pages`.

        Returns:
            An iterator with an item for each page: the index of its document, and its reading or None.
        """
        results = self.recognizer.stream_pages(
            sources, self._load_lms(lms), self._beam_size, n_best, **options
        )
        return ((result.index, self.errors.report_page(result)) for result in results)

    def _load_lms(self, lms: Sequence[LmChoice]) -> Any:
        sources = {lm: self._mix_lms(lm) if isinstance(lm, tuple) else lm for lm in set(lms)}
        return sources[lms[0]] if len(sources) == 1 else [sources[lm] for lm in lms]

    def _mix_lms(self, paths: Sequence[str]) -> NgramModel:
        for path in paths:
            load_table(Path(path), self.recognizer.model.alphabet)  # logs the file's warnings
        return NgramModel.mix([load_ngram(Path(path)) for path in paths])
