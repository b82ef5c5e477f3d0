"""Measures the effect of word lists: on names that they hold, on lines with several names, and when wrong.

python -m benchmarks.lists DATA [--model MODEL] [--split valid]

DATA has the datasets copiste-words, copiste-lines, form-names, training/form-names-train,
training/lectaurep-repertoires and training/cremma-mss-20, and the directory name-lists.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from core_jax.backend.runtime import prepare_process
from core_jax.cli.runner import run_command
from lm import NgramModel
from ngi_jax.bundle import ModelBundle
from ngi_jax.data.dataset import Row, load_rows, select_split
from ngi_jax.inference.engine import DEFAULT_LM, NO_LM, Engine
from ngi_jax.inference.lm_cache import DeviceLmCache
from ngi_jax.language.loading import compile_cached_table, load_word_list
from ngi_jax.metrics import error_rates
from ngi_jax.preprocessing.pipeline import preprocess_images

_NAME_PATTERN, _WORD_PATTERN = re.compile(r"[A-ZÀ-Ý][a-zà-ÿ]{2,}"), re.compile(r"[^\W\d_]+")
_MIN_NAME_FRACTION = 1 / 3  # of the characters of a line with several names


class Case(NamedTuple):
    """Images, the lists that hold their names, and lists that do not. Lists are keyed by a description."""

    name: str
    rows: Sequence[Row]
    matching_lists: dict[str, Counter[str]]
    wrong_lists: dict[str, Counter[str]]


def find_names(rows: Sequence[Row]) -> Counter[str]:
    """Counts the capitalized words that never occur in lowercase."""
    words = {word for row in rows for word in _WORD_PATTERN.findall(row.text)}
    names = (name for row in rows for name in _NAME_PATTERN.findall(row.text))
    return Counter(name for name in names if name.lower() not in words)


def build_cases(data: Path, split: str, max_characters: int) -> Iterator[Case]:
    """Yields the cases, each with evenly spaced rows of about `max_characters` at most."""
    form_names, surnames, given_names = (
        load_word_list(data / "name-lists" / f"{name}.tsv")
        for name in ("form-names", "paris-1926-surnames", "paris-1926-given-names")
    )

    def sample_rows(rows: Sequence[Row], limit: int = max_characters) -> Sequence[Row]:
        count = min(len(rows), len(rows) * limit // sum(len(row.text) for row in rows))
        return [rows[index * len(rows) // count] for index in range(count)]

    def create_name_case(name: str, rows: Sequence[Row], names: Counter[str]) -> Case:
        # As in an index, each of the collection's names is listed once, among the census's.
        index = Counter(names.keys() | surnames.keys() | given_names.keys())
        lists = {"index": index, "uppercase index": Counter({entry.upper() for entry in index})}
        unrelated = Counter({entry: count for entry, count in surnames.items() if entry not in names})
        return Case(name, sample_rows(rows), lists, {"other surnames": unrelated})

    if split == "test":
        forms = load_rows(data / "form-names")
    else:
        forms = select_split(load_rows(data / "training/form-names-train"), split)
    listed, unlisted = ([row for row in forms if (row.text in form_names) == flag] for flag in (True, False))
    yield Case("listed form names", sample_rows(listed), {"form names": form_names}, {})
    yield Case("unlisted form names", sample_rows(unlisted), {}, {"form names": form_names})

    words, lines, registers = (
        load_rows(data / name)
        for name in ("copiste-words", "copiste-lines", "training/lectaurep-repertoires")
    )
    names, words = find_names(lines), select_split(words, split)
    yield create_name_case("Copiste names", [row for row in words if row.text in names], names)

    names, name_lines = find_names(registers), []
    for row in select_split(registers, split):
        matches = [name for name in _NAME_PATTERN.findall(row.text) if name in names]
        if len(matches) > 1 and sum(map(len, matches)) >= _MIN_NAME_FRACTION * len(row.text):
            name_lines.append(row)
    yield create_name_case("register lines with several names", name_lines, names)

    manuscripts = load_rows(data / "training/cremma-mss-20")[split == "test" :: 2]
    for name, rows in ("words", words), ("lines", select_split(lines, split)), ("manuscripts", manuscripts):
        wrong_lists = {"surnames": surnames, "form names": form_names}
        yield Case(f"prose {name}", sample_rows(rows, max_characters // 2), {}, wrong_lists)


def count_invented_names(
    texts: Sequence[str], default_texts: Sequence[str], references: Sequence[str], entries: Counter[str]
) -> tuple[int, int]:
    """Counts the capitalized entries that only the list predicts, and that the reference lacks.

    Returns:
        That count, and how many are in texts that lost a word which the default LM had read correctly.
    """
    keys, invented_count, replacing_count = {entry.casefold() for entry in entries}, 0, 0
    for triple in zip(texts, default_texts, references, strict=True):
        words, default_words, reference_words = (set(_WORD_PATTERN.findall(text)) for text in triple)
        new_words = words - default_words - reference_words
        count = sum(word[0].isupper() and word.casefold() in keys for word in new_words)
        invented_count += count
        replacing_count += min(count, len(default_words & reference_words - words))
    return invented_count, replacing_count


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", help="A model file or a training directory. By default, the pretrained model.")
@click.option("--split", type=click.Choice(["valid", "test"]), default="test")
@click.option("--characters", "max_characters", type=click.IntRange(200), default=7000, help="Per case.")
def measure_lists(data: Path, model: str | None, split: str, max_characters: int) -> None:
    """Print each case's CER with no LM, with the default LM and with each list."""
    prepare_process()
    engine = Engine(bundle := ModelBundle.load(model))
    table = engine.put_on_device(compile_cached_table(bundle.ngram, bundle.alphabet))
    for case in build_cases(data, split, max_characters):
        images = preprocess_images(
            (row.image for row in case.rows), bundle.architecture.height, lambda _: None
        )
        encoded, references = engine.encode(images), [row.text for row in case.rows]
        lists = [*case.matching_lists.items(), *case.wrong_lists.items()]
        (group,) = DeviceLmCache(engine).load_groups([NgramModel.estimate(entries) for _, entries in lists])
        predictions = [
            [r.text for r in engine.search(encoded, table, bundle.search, group.user_lm_table, selections)]
            for selections in ([s] * len(references) for s in (NO_LM, DEFAULT_LM, *group.selections))
        ]
        none_cer, default_cer, *cers = (max(error_rates(t, references)["cer"], 1e-9) for t in predictions)
        click.echo(f"{case.name}, {len(references)} images: none {none_cer:.2%}, default {default_cer:.2%}")
        for (name, entries), texts, cer in zip(lists, predictions[2:], cers, strict=True):
            line = f"{name}: {cer:.2%}, {cer / none_cer:.2f}x none, {cer / default_cer:.2f}x default"
            if name in case.wrong_lists:
                counts = count_invented_names(texts, predictions[1], references, entries)
                word_count = sum(len(reference.split()) for reference in references)
                line = f"wrong list, {line}; {counts[0]} invented names in {word_count} words, "
                line += f"{counts[1]} replacing a correct word"
            click.echo(f"  {line}")


if __name__ == "__main__":
    run_command(measure_lists)
