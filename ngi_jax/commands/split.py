"""The `ngi-jax split` command."""

import json
from pathlib import Path

import click

from core_jax.cli.output_options import overwrite_option


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--by",
    metavar="lexicon|kmeans|PATH",
    required=True,
    help="Hold out random words or clusters of similarly spelled words, or import a split from PATH.",
)
@click.option(
    "-o",
    "--out",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output dataset, with the target domain's text in target.tsv. Images are not copied.",
)
@click.option("--seed", metavar="N", default=0, show_default=True, help="The random seed of the split.")
@click.option("--corpus", metavar="iam|rimes|copiste|gnhk", help="Treat DATA as the download of this corpus.")
@click.option(
    "--unit", metavar="words|lines", default="words", show_default=True, help="The sample unit of --corpus."
)
@click.option(
    "--prepared",
    metavar="DIR",
    default="",
    help="The output directory of the prepared corpus.  [default: DATA/prepared]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the statistics as one JSON object.")
@overwrite_option
def split(
    data: Path,
    by: str,
    out: Path,
    seed: int,
    corpus: str | None,
    unit: str,
    prepared: str,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Split a dataset into a source and a target language."""
    # Imported here to reduce the startup time of the other commands.
    from ngi_jax.corpora.prepare import prepare_corpus
    from ngi_jax.data.dataset import find_labels_tables, load_rows
    from ngi_jax.splits import external, report, split_rows, storage

    if corpus:
        data = prepare_corpus(corpus, unit, data, prepared)
    input_paths: list[str | Path] = [data, by, Path(by, external.SPLIT_FILENAME)]
    input_paths += find_labels_tables(data) if data.is_dir() else []
    rows = split_rows(load_rows(data), by, seed)
    statistics = storage.save_split(rows, out, by, seed, input_paths, overwrite)
    click.echo(json.dumps(statistics) if as_json else report.format_statistics(statistics))
    if empty_subsets := [subset for subset, row_count in statistics["rows"].items() if not row_count]:
        click.echo(f"{out}: no rows were assigned to {', '.join(empty_subsets)}", err=True)
