import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from lm import NgramModel
from ngi_jax import training
from ngi_jax.commands.group import command
from ngi_jax.config import DataConfig
from ngi_jax.data import preparers
from ngi_jax.data.dataset import Row, load_rows
from ngi_jax.language.word_lists import parse_word_list
from ngi_jax.splits import report, split_rows, storage
from ngi_jax.splits.domains import SUBSETS, TARGET_SUBSETS
from ngi_jax.splits.methods import extract_word_types

parametrize_method = pytest.mark.parametrize("by", ["lexicon", "kmeans"])


def create_rows(count=400, words_per_row=1):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeilmnorstu", k=rng.randint(3, 7))) for _ in range(90)]
    spellings = (str, str, str.capitalize, "{},".format)
    return [
        Row(
            Path(f"/images/{index}.png"),
            " ".join(rng.choice(spellings)(word) for word in rng.choices(words, k=words_per_row)),
            ("train", "train", "train", "valid", "test")[index % 5],
            f"writer {index % 20}",
        )
        for index in range(count)
    ]


def list_subsets(rows):
    return [row.split for row in rows]


def collect_word_types(rows, is_target):
    return {
        w for row in rows if row.split.startswith("target") == is_target for w in extract_word_types(row.text)
    }


def run_split_command(*arguments):
    result = CliRunner().invoke(command, ["split", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    rows = create_rows(150)
    for row in rows:
        pixels = np.full((32, 60), 255, np.uint8)
        pixels[8:24, 8:-8:3] = 0
        Image.fromarray(pixels).save(path / row.image.name)
    lines = [f"{row.image.name}\t{row.text}\t{row.split}\t{row.writer}\n" for row in rows]
    (path / "labels.tsv").write_text("file\ttext\tsplit\twriter\n" + "".join(lines))
    return path


@parametrize_method
def test_domains_have_disjoint_words_and_keep_the_partition(by):
    rows = create_rows()
    result = split_rows(rows, by)
    assert set(list_subsets(result)) == set(SUBSETS)
    assert collect_word_types(result, is_target=True).isdisjoint(collect_word_types(result, is_target=False))
    assert [
        subset.removeprefix("target-").replace("text", "train") for subset in list_subsets(result)
    ] == list_subsets(rows)
    assert 1 / 4 <= list_subsets(result).count("target-text") / list_subsets(rows).count("train") <= 1 / 3


def test_a_line_with_any_held_out_word_is_target():
    result = split_rows(create_rows(words_per_row=4), "lexicon")
    source = collect_word_types(result, is_target=False)
    target = [row for row in result if row.split.startswith("target")]
    assert target
    assert all(set(extract_word_types(row.text)) - source for row in target)


@parametrize_method
def test_the_split_depends_only_on_the_seed(by):
    rows = create_rows()
    first = split_rows(rows, by, seed=1)
    assert split_rows(rows[::-1], by, seed=1)[::-1] == first
    assert split_rows(first, by, seed=1) == first
    assert split_rows(rows, by, seed=2) != first


@parametrize_method
def test_no_target_image_or_text_is_trained_or_validated_on(by, dataset_directory, monkeypatch):
    config = DataConfig(path=str(dataset_directory), split=by, stitched=0.5)
    rows = training.load_configured_rows(config)
    opened_images, get_content = set(), preparers.get_row_content
    monkeypatch.setattr(
        preparers, "get_row_content", lambda row: opened_images.add(row.image) or get_content(row)
    )
    training_samples, validation_samples = (
        sample_set.samples for sample_set in training.load_sample_sets(config, rows, height=32, seed=0)
    )

    assert opened_images == {row.image for row in rows if row.split in ("train", "valid")}
    assert Counter(s.text for s in training_samples if not s.is_stitched) == report.count_lm_texts(
        rows, "source"
    )
    assert collect_word_types(rows, is_target=True).isdisjoint(
        w for s in training_samples + validation_samples for w in extract_word_types(s.text)
    )


@parametrize_method
def test_test_and_validation_rows_affect_neither_the_ngrams_nor_the_split(by, tmp_path):
    rows = create_rows()
    marked = [row if row.split == "train" else replace(row, text=f"{row.text}ж") for row in rows]
    for name, version in (("plain", rows), ("marked", marked)):
        storage.save_split(split_rows(version, by), tmp_path / name, by, 0)
    assert "target-test" in list_subsets(load_rows(tmp_path / "marked"))
    for table in ("source.tsv", "target.tsv"):
        assert (tmp_path / "marked" / table).read_text() == (tmp_path / "plain" / table).read_text()


@parametrize_method
def test_a_saved_split_loads_as_dataset_external_split_and_word_list(
    by, dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(dataset_directory.parent)
    statistics = json.loads(
        run_split_command(dataset_directory.name, "--by", by, "--seed", 3, "-o", tmp_path, "--json")
    )
    monkeypatch.chdir(tmp_path)
    rows = split_rows(load_rows(dataset_directory), by, seed=3)
    assert load_rows(tmp_path) == rows
    assert training.load_configured_rows(DataConfig(path=str(dataset_directory), split=str(tmp_path))) == rows

    text = Counter(row.text for row in rows if row.split == "target-text")
    test_texts = [row.text for row in rows if row.split == "target-test"]
    assert parse_word_list((tmp_path / "target.tsv").read_bytes()) == text
    assert statistics["rows"] == Counter(list_subsets(rows))
    assert statistics["perplexity"]["target"]["target-test"] == pytest.approx(
        NgramModel.estimate(text, 5).perplexity(test_texts)
    )
    assert statistics["word_overlap"]["source"]["target-test"] == 0


def test_quotes_in_labels_survive_saving(tmp_path):
    texts = ['"', '"so', 'said"', 'a "b" c', "NA"]
    rows = [Row(tmp_path / f"{index}.png", text, "train") for index, text in enumerate(texts)]
    storage.save_split(rows, tmp_path / "split", "lexicon", 0)
    assert load_rows(tmp_path / "split") == rows


def test_saving_overwrites_an_earlier_split_but_not_user_labels(dataset_directory, tmp_path):
    assert "perplexity, target 5-gram" in run_split_command(
        dataset_directory, "--by", "lexicon", "-o", tmp_path
    )
    run_split_command(dataset_directory, "--by", "lexicon", "--seed", 1, "-o", tmp_path)
    assert load_rows(tmp_path) == split_rows(load_rows(dataset_directory), "lexicon", 1)
    labels = (dataset_directory / "labels.tsv").read_bytes()
    with pytest.raises(ValueError, match="also an input"):
        run_split_command(dataset_directory, "--by", "lexicon", "-o", dataset_directory)
    assert (dataset_directory / "labels.tsv").read_bytes() == labels


def test_a_dataset_without_splits_is_partitioned_by_writer():
    result = split_rows([replace(row, split="") for row in create_rows()], "lexicon")
    writers = [{row.writer for row in result if row.split in names} for names in TARGET_SUBSETS.items()]
    assert all(writers)
    assert sum(map(len, writers)) == len(set().union(*writers)) == 20


@parametrize_method
def test_one_word_cannot_be_split(by):
    with pytest.raises(ValueError, match="too few or too similar"):
        split_rows([replace(row, text="same") for row in create_rows(20)], by)


def test_an_external_table_assigns_subsets(tmp_path, caplog):
    table = tmp_path / "external.csv"
    table.write_bytes(
        b"\xef\xbb\xbfID;Split\r\n0;Source_Train\r\nimages/1.png;target train\r\n2.png;val\r\n"
        b"3;target\r\n4;source\r\n99;test\r\n"
    )
    result = split_rows(create_rows(6), str(table))
    assert list_subsets(result) == ["train", "target-text", "valid", "target-valid", "test", "unused"]
    assert "such as 99, are not in the dataset" in caplog.text
    assert "1 of 6 rows are not listed" in caplog.text


def test_external_id_lists_accept_form_and_line_ids(tmp_path):
    names = ["a01-000u-00-00", "a01-000u-01-00", "a01-000-00-00", "a01-000-01-00"]
    (tmp_path / "train.txt").write_text("a01-000u\n")
    (tmp_path / "target_test.txt").write_text("# lines\na01-000-01\n")
    result = split_rows([Row(Path(f"/{name}.png"), "a") for name in names], str(tmp_path))
    assert list_subsets(result) == ["train", "train", "unused", "target-test"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,split\n0,train\n0.png,target-test\n", "0.png is listed in both train and target-test"),
        ("file,split\n0,trian\n", "line 2: the split 'trian'"),
        ("file,split\nother,train\n", "names no row"),
        ("0,train\n", "no header"),
    ],
)
def test_a_malformed_split_file_is_rejected(tmp_path, content, message):
    (tmp_path / "split.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        split_rows(create_rows(6), str(tmp_path / "split.csv"))


def test_kmeans_on_real_words_produces_a_language_shift(shared_data):
    statistics = report.compute_statistics(
        split_rows(load_rows(shared_data / "handwriting/copiste-words"), "kmeans")
    )
    assert (
        statistics["perplexity"]["source"]["target-test"]
        > 2 * statistics["perplexity"]["target"]["target-test"]
    )
