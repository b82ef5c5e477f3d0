"""Compares accuracy and speed from PDF to cells with gmft (Table Transformer), and prints a Markdown table.

benchmarks/get_gmft.sh runs/gmft
python -m benchmarks.pdf_documents DATA [--documents N]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.throughput import report
from benchmarks.throughput.bench import MALLOC_ENVIRONMENT, sample_evenly
from benchmarks.throughput.comparison import Candidate, measure_candidates
from core_jax.io.documents import count_pages
from gap_jax import from_html
from gap_jax.data.pdf_documents import find_labeled_documents
from gap_jax.evaluation.documents import score_document
from gap_jax.metrics.adjacency import summarize_adjacency


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--gmft",
    "baseline_directory",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="runs/gmft",
    help="The virtual environment that benchmarks/get_gmft.sh built.",
)
@click.option("--documents", "document_count", type=click.IntRange(1), default=8, help="Evenly spaced PDFs.")
@click.option(
    "--rounds", "round_count", type=click.IntRange(1), default=1, help="Timed runs of each candidate."
)
def main(data: Path, baseline_directory: Path, document_count: int, round_count: int) -> None:
    """Print pages per second and adjacency F1. DATA has PDFs with the labels of ICDAR 2013."""
    if not (documents := [document for document in find_labeled_documents(data) if document.has_page_labels]):
        raise click.UsageError(f"{data} has no NAME.pdf with a NAME-str.xml")
    documents = sample_evenly(documents, document_count)
    page_count = sum(count_pages(document.pdf) for document in documents)
    with TemporaryDirectory() as directory:
        files = [Path(directory, f"{index}.pdf") for index in range(len(documents))]
        for file, document in zip(files, documents, strict=True):
            file.write_bytes(document.pdf.read_bytes())
        arguments = {"files": files}
        candidates = {
            "Ours": Candidate(
                Path(sys.executable),
                "ours.tables:create_document_job",
                arguments,
                {"JAX_PLATFORMS": "cpu"},
                caches_executables=True,
            ),
            "gmft": Candidate(
                baseline_directory / "bin" / "python",
                "baselines.gmft_tables:create_document_job",
                arguments,
                MALLOC_ENVIRONMENT,
            ),
        }
        measurements = measure_candidates(*candidates.values(), round_count=round_count)
    columns = f"{page_count} pages", "Pages/s", "Ours is faster by", "Peak memory", "Adjacency F1"
    click.echo(f"{report.format_table_row(columns)}\n{'|---' * len(columns)}|")
    for index, (name, measurement) in enumerate(zip(candidates, measurements, strict=True)):
        scores = [
            score_document([(page, from_html(html)) for page, html in tables], document)
            for tables, document in zip(measurement.output, documents, strict=True)
        ]
        cells = (
            report.format_number(page_count / measurement.seconds),
            f"{report.format_number(measurement.seconds / measurements[0].seconds)}x" if index else "",
            f"{measurement.peak_bytes / 1e6:,.0f} MB",
            f"{summarize_adjacency(scores)['f1']:.3f}",
        )
        click.echo(report.format_table_row((name, *cells)))


if __name__ == "__main__":
    main()
