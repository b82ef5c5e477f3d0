"""gmft with Table Transformer's detection model and its structure model v1.1, from PDF to HTML."""

from collections.abc import Sequence
from contextlib import closing

import torch
from gmft.auto import AutoFormatConfig, AutoTableDetector, AutoTableFormatter, TATRDetectorConfig
from gmft.pdf_bindings import PyPDFium2Document

from benchmarks.throughput.worker import Job, count_cores

_STRUCTURE_MODEL = "microsoft/table-transformer-structure-recognition-v1.1-all"


def create_document_job(files: Sequence[str]) -> Job:
    """Returns a job that returns the page number and the HTML of each table of each PDF."""
    torch.set_num_threads(count_cores())
    detector = AutoTableDetector(TATRDetectorConfig(no_timm=False))
    formatter = AutoTableFormatter(
        AutoFormatConfig(formatter_path=_STRUCTURE_MODEL, no_timm=False, verbosity=0)
    )

    def read_document(file: str) -> list[tuple[int, str]]:
        tables = []
        with closing(PyPDFium2Document(file)) as document:
            for number, page in enumerate(document, 1):
                for region in detector.extract(page):
                    try:
                        frame = formatter.extract(region).df()
                    except ValueError:  # gmft rejects a table without rows or columns
                        continue
                    tables.append((number, frame.fillna("").to_html(index=False).replace("\\n", " ")))
        return tables

    return lambda: list(map(read_document, files))
