"""Our line detection and recognition, from page image files to text, with the default settings."""

from collections.abc import Sequence

from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import prepare_process
from ngi_jax import Recognizer


def create_page_job(model: str | None, detector: str | None, files: Sequence[str]) -> Job:
    prepare_process()
    recognizer = Recognizer.load(model, detector=detector)
    return lambda: [page.text for page in recognizer.read_pages(files)]
