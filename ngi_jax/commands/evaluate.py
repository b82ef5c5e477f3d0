"""The `ngi-jax evaluate` command."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import click

from core_jax.cli.output_options import OutputFile, overwrite_option
from core_jax.cli.runner import open_output
from core_jax.io.archives import TABLE_SUFFIXES
from core_jax.io.images import EncodedImage, find_files
from core_jax.io.output_guard import OutputGuard
from ngi_jax.commands.options import (
    ReportingRecognizer,
    add_recognizer_options,
    list_recognizer_inputs,
    resolve_lms,
)

logger = logging.getLogger(__name__)


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--split", metavar="S", help="The split to evaluate, or `all`. [default: test if it exists, else all]"
)
@add_recognizer_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with the rates as fractions.")
@click.option(
    "--report",
    metavar="OUT.html",
    type=OutputFile(),
    help="Write an HTML report with confusions, the error rate after review, and the largest errors.",
)
@overwrite_option
def evaluate(
    data: Path,
    split: str | None,
    model: str | None,
    lm: Sequence[str],
    beam: int | None,
    precision: str,
    as_json: bool,
    report: Path | None,
    overwrite: bool,
) -> int:
    """Evaluate a model on labeled images.

    DATA is a labels table, or a directory that contains a labels table, ALTO or PAGE files, or images with
    .gt.txt files.
    """
    # Imported here to reduce the startup time of the other commands.
    from ngi_jax.data.dataset import load_rows, select_split
    from ngi_jax.evaluation.scores import (
        EvaluationRun,
        check_lexicon_membership,
        compute_metrics,
        count_out_of_alphabet,
    )

    rows = load_rows(data)
    split = split or ("test" if any(row.split == "test" for row in rows) else "all")
    all_rows, rows = rows, select_split(rows, split)
    images, references = [row.image for row in rows], [row.text for row in rows]
    lms = resolve_lms([row.lm for row in rows], lm)
    guard = OutputGuard("ngi-jax evaluate", overwrite)
    input_paths = chain(
        _iterate_dataset_paths(data, (row.image for row in all_rows)),
        list_recognizer_inputs(model, [*lms, tuple(lm)]),
    )
    guard.check_paths([report], input_paths, (".html", ".htm"))

    reporting_recognizer = ReportingRecognizer(model, precision, beam)
    results = reporting_recognizer.read(images, lms)
    start_time = time.perf_counter()
    run = EvaluationRun.from_results(results, lms)
    seconds = round(time.perf_counter() - start_time, 3)
    in_lexicon = check_lexicon_membership(references, lms)
    out_of_alphabet = count_out_of_alphabet(references, reporting_recognizer.recognizer.model.alphabet)
    metrics = compute_metrics(run, references, in_lexicon)
    metrics |= {"unwritable": out_of_alphabet, "split": split, "seconds": seconds}
    if out_of_alphabet:
        logger.warning(
            "the labels contain characters that are not in the model's alphabet, which count as errors: %s",
            ", ".join(f"{character} ({count:,})" for character, count in out_of_alphabet.items()),
        )
    click.echo(json.dumps(metrics, ensure_ascii=False) if as_json else _format_metrics(metrics))

    if report and metrics["unreadable"] == len(rows):
        raise ValueError(f"no image could be read, so {report} was not written")
    if report:
        from ngi_jax.evaluation.report import render_report  # imports Jinja, which only the report needs

        baseline_runs = [
            EvaluationRun.from_results(reporting_recognizer.read(images, baseline_lms), baseline_lms)
            for baseline_lms in ([baseline_lm] * len(rows) for baseline_lm in run.baseline_lms)
        ]
        html = render_report(data, model, rows, [*baseline_runs, run], in_lexicon, metrics)
        with open_output(report, guard) as stream:
            stream.write(html)
    return int(reporting_recognizer.errors.failed)


def _iterate_dataset_paths(data_path: Path, images: Iterable[EncodedImage]) -> Iterator[str | Path]:
    from ngi_jax.pages.page import LineImage

    yield data_path
    for image in images:
        yield str(image)
        if isinstance(image, LineImage):
            yield str(image.page.image)
    yield from find_files(data_path, {*TABLE_SUFFIXES, ".xml", ".txt"})


def _format_metrics(metrics: dict[str, Any]) -> str:
    unreadable = (
        f", {metrics['unreadable']:,} unreadable and scored as empty" if metrics["unreadable"] else ""
    )
    lines = [
        f"CER {metrics['cer']:.2%}  WER {metrics['wer']:.2%}  "
        f"({metrics['split']}: {metrics['images']:,} images in {metrics['seconds']:.1f} s{unreadable})"
    ]
    for key in ("listed", "unlisted"):
        if rates := metrics.get(key):
            lines.append(
                f"CER {rates['cer']:.2%}  WER {rates['wer']:.2%}  ({key}: {rates['images']:,} images)"
            )
    return "\n".join(lines)
