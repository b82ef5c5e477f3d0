"""Times a page to text against kraken's line detection and against PP-OCRv6, and prints a Markdown table.

python -m benchmarks.pages EXPORT... --peers runs/peers [--ocr-python PYTHON]
"""

import sys
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.throughput.bench import MALLOC_ENVIRONMENT, sample_evenly
from benchmarks.throughput.comparison import Candidate, Measurement, measure_candidates
from ngi_jax.data.inputs import collect_inputs
from ngi_jax.metrics import error_rates

_PATH = click.Path(exists=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("exports", nargs=-1, required=True, type=_PATH)
@click.option("--peers", "peer_directory", type=_PATH, default="runs/peers", help="From get_peers.sh.")
@click.option("--ocr-python", type=_PATH, default=sys.executable, help="A Python with the `ocr` extra.")
@click.option("--model", type=_PATH)
@click.option("--detector", type=_PATH)
@click.option("--pages", "page_count", type=click.IntRange(1), default=4)
@click.option("--kraken-pages", "kraken_page_count", type=click.IntRange(1), default=2)
@click.option("--rounds", "round_count", type=click.IntRange(1), default=2, help="kraken runs once.")
def compare_pages(
    exports: list[Path],
    peer_directory: Path,
    ocr_python: Path,
    model: Path | None,
    detector: Path | None,
    page_count: int,
    kraken_page_count: int,
    round_count: int,
) -> None:
    """Read the images of transcribed ALTO or PAGE files. Model loading and compilation are not timed."""
    pages = sample_evenly(collect_inputs(exports, "page").pages, page_count)
    files = [Path(str(page.image)).absolute() for page in pages]
    references = [" ".join(line.text for line in page.lines if line.text) for page in pages]
    kraken_files = sample_evenly(files, kraken_page_count)

    def create_candidate(files: list[Path]) -> Candidate:
        arguments = {
            "model": model and model.absolute(),
            "detector": detector and detector.absolute(),
            "files": files,
        }
        return Candidate(Path(sys.executable), "ours.pages:create_page_job", arguments, {})

    def format_cer(measurement: Measurement) -> str:
        return (
            f"{error_rates([' '.join(text.split()) for text in measurement.output], references)['cer']:.1%}"
        )

    def print_row(name: str, ours: Measurement, baseline: Measurement, count: int, cells: str) -> None:
        times = f"{ours.seconds / count:.2f} | {baseline.seconds / count:.2f}"
        click.echo(f"| {name} | {count} | {times} | {baseline.seconds / ours.seconds:.1f}x | {cells} |")

    click.echo(
        "| Baseline | Pages | Ours, s/page | Baseline, s/page | Speedup | Goal | Our CER | Baseline's CER |"
    )
    click.echo("|---" * 8 + "|")
    ppocr = Candidate(
        ocr_python.absolute(), "baselines.ppocr_pages:create_page_job", {"files": files}, MALLOC_ENVIRONMENT
    )
    ours, baseline = measure_candidates(create_candidate(files), ppocr, round_count=round_count)
    print_row(
        "PP-OCRv6 small", ours, baseline, len(files), f"2x | {format_cer(ours)} | {format_cer(baseline)}"
    )
    kraken = replace(
        ppocr,
        python=peer_directory.absolute() / "bin" / "python",
        target="baselines.kraken_segmentation:create_segmentation_job",
        arguments={"files": kraken_files},
        warm_up_count=0,
    )
    ours, baseline = measure_candidates(create_candidate(kraken_files), kraken, round_count=1)
    print_row("kraken `blla.segment`", ours, baseline, len(kraken_files), "10x | | ")


if __name__ == "__main__":
    compare_pages()
