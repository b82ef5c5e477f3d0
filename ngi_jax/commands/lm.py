"""The `ngi-jax lm` commands, which build, score and mix character n-gram models without importing JAX."""

import gzip
import io
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from core_jax.cli.output_options import OutputFile, overwrite_option
from core_jax.io.output_guard import OutputGuard
from lm import NgramModel
from lm.tokens import normalize_text
from ngi_jax.language.loading import DEFAULT_ORDER, load_ngram, load_word_list

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_texts_argument = click.argument("texts", metavar="TEXT...", nargs=-1, required=True, type=_EXISTING_FILE)
_out_option = click.option(
    "-o",
    "--out",
    required=True,
    type=OutputFile(),
    help="The output ARPA file; compressed if its suffix is .gz.",
)


@click.group()
def lm() -> None:
    """Build, score and mix character n-gram models."""


@lm.command()
@_texts_argument
@_out_option
@click.option(
    "--order", default=DEFAULT_ORDER, show_default=True, help="Maximum n-gram length in characters."
)
@overwrite_option
def build(texts: Sequence[Path], out: Path, order: int, overwrite: bool) -> None:
    """Estimate a model from word lists, plain text or text/count tables."""
    guard = _check_output(out, texts, overwrite)
    _write_model(NgramModel.estimate(_load_entries(texts), order), out, guard)


@lm.command()
@click.argument("model", type=_EXISTING_FILE)
@_texts_argument
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def score(model: Path, texts: Sequence[Path], as_json: bool) -> None:
    """Print the perplexity of MODEL, an ARPA file or a word list, on TEXT."""
    ngram, entries = load_ngram(model), _load_entries(texts)
    alphabet, text_count = set(ngram.characters), entries.total()
    unknown_count = sum(
        count * sum(character not in alphabet for character in text)
        for text, count in entries.items()
        if not alphabet >= set(text)
    )
    perplexity = ngram.perplexity(entries)
    if as_json:
        click.echo(
            json.dumps({"perplexity": perplexity, "texts": text_count, "unknown_characters": unknown_count})
        )
    else:
        click.echo(
            f"perplexity {perplexity:.4f}  ({text_count:,} texts, {unknown_count:,} unknown characters)"
        )


@lm.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=_EXISTING_FILE)
@_out_option
@click.option("--weights", metavar="W,W,...", help="One interpolation weight per model. [default: equal]")
@overwrite_option
def mix(models: Sequence[Path], out: Path, weights: str | None, overwrite: bool) -> None:
    """Interpolate ARPA files or word lists into one model."""
    guard = _check_output(out, models, overwrite)
    try:
        parsed_weights = [float(weight) for weight in weights.split(",")] if weights else None
    except ValueError:
        raise ValueError(
            f"--weights must be comma-separated numbers, as in 0.7,0.3, got {weights!r}"
        ) from None
    _write_model(NgramModel.mix([load_ngram(model) for model in models], parsed_weights), out, guard)


def _load_entries(paths: Sequence[Path]) -> Counter[str]:
    entries: Counter[str] = Counter()
    for path in paths:
        for text, count in load_word_list(path).items():
            entries[normalize_text(text)] += count
    return entries


def _check_output(output_path: Path, input_paths: Sequence[Path], overwrite: bool) -> OutputGuard:
    guard = OutputGuard("ngi-jax lm", overwrite)
    guard.check_paths([output_path], input_paths, (".arpa", ".gz", ".txt"))
    return guard


def _write_model(model: NgramModel, output_path: Path, guard: OutputGuard) -> None:
    model.write_arpa(buffer := io.StringIO())
    content = buffer.getvalue().encode()
    if output_path.suffix.lower() == ".gz":
        content = gzip.compress(content, 6, mtime=0)
    guard.write_bytes(output_path, content)
    ngram_count = sum(len(level.keys) for level in model.levels)
    click.echo(f"{output_path}: order {model.order}, {ngram_count:,} n-grams", err=True)
