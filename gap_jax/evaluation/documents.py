"""Evaluates table detection and recognition together, on whole documents."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from core_jax.io.images import UnreadableImage
from gap_jax.data.pdf_documents import LabeledDocument
from gap_jax.metrics.adjacency import AdjacencyScore, PageTable, score_adjacency

if TYPE_CHECKING:
    from gap_jax.inference.recognizer import TableRecognizer


class DocumentResult(NamedTuple):
    name: str
    score: AdjacencyScore
    page_count: int
    table_count: int
    error_messages: list[str]


def evaluate_documents(
    recognizer: "TableRecognizer",
    documents: Sequence[LabeledDocument],
    on_page: Callable[[], object] = lambda: None,
) -> Iterator[DocumentResult]:
    """Yields each document's result. An unreadable page has no tables.

    Raises:
        ValueError: if a label file is malformed.
    """
    for has_page_labels, group in groupby(documents, key=lambda document: document.has_page_labels):
        batch = list(group)
        results = recognizer.stream_pages(
            [document.pdf for document in batch], join=not has_page_labels, on_page=on_page
        )
        for index, document_results in groupby(results, key=lambda result: result[0]):
            tables: list[PageTable] = []
            error_messages, page_count = [], 0
            for _, page in document_results:
                if isinstance(page, UnreadableImage):
                    error_messages.append(str(page))
                else:
                    page_count += 1
                    tables += [
                        (page.number if has_page_labels else None, table.table) for table in page.tables
                    ]
            score = score_document(tables, batch[index])
            yield DocumentResult(batch[index].pdf.name, score, page_count, len(tables), error_messages)


def score_document(tables: Sequence[PageTable], document: LabeledDocument) -> AdjacencyScore:
    """Scores `tables` against the label file that they match best."""
    scores = (score_adjacency(tables, reference) for reference in document.load_references())
    return max(scores, key=lambda score: score.f1)
