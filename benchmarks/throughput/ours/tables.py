"""Our table recognition, from image and words files to HTML."""

from collections.abc import Sequence

from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import prepare_process
from gap_jax import PageReading, TableReading, TableRecognizer


def create_recognition_job(model: str, files: Sequence[str]) -> Job:
    """Returns a job that returns each table's HTML, or None for a rejected table."""
    prepare_process()
    recognizer = TableRecognizer.load(model)
    return lambda: [
        result.html if isinstance(result, TableReading) else None for result in recognizer.stream(files)
    ]


def create_document_job(files: Sequence[str]) -> Job:
    """Returns a job that returns the page number and the HTML of each table of each PDF."""
    prepare_process()
    recognizer = TableRecognizer.load()

    def read_documents() -> list[list[tuple[int, str]]]:
        tables: list[list[tuple[int, str]]] = [[] for _ in files]
        for index, page in recognizer.stream_pages(files, join=False):
            if isinstance(page, PageReading):
                tables[index] += [(page.number, table.html) for table in page.tables]
        return tables

    return read_documents
