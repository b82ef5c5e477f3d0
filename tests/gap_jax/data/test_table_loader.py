"""The record cache of tables, and the batches that hosts draw from it."""

import pickle
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

from core_jax.distributed.host_shards import HostShards
from gap_jax.config import DataConfig
from gap_jax.data import file_dataset, rendered, sources
from gap_jax.data.augment import AugmentConfig
from gap_jax.data.dataset import load_tables
from gap_jax.data.label_cache import summarize_labels
from gap_jax.data.loader import BatchLoader
from gap_jax.data.render import RenderConfig
from gap_jax.data.rendered import create_rendered_tables
from gap_jax.data.sampling import ShardSampler
from gap_jax.data.sources import create_source
from gap_jax.preprocessing import BucketShape
from gap_jax.training.training_tables import create_sources, open_training_tables
from tests.gap_jax.data.test_table_dataset import (
    TABLE,
    create_record,
    write_files,
    write_html_examples,
    write_json_lines,
)

SHAPES = BucketShape(40, 40, 96, 256), BucketShape(96, 96, 256, 320)
RENDER = RenderConfig(max_rows=12, max_words=70)
DENSITY = 4, 8


def create_rendered_source(count, store_samples=True, config=RENDER):
    tables = create_rendered_tables(config, count)
    return create_source(tables, DENSITY, store_samples=store_samples, description="tables")


def create_loader(sources, host_index=0, host_count=1):
    shards = HostShards(host_index, host_count)
    return BatchLoader(sources, SHAPES, AugmentConfig(), batch_boxes=640, device_count=4, shards=shards)


def open_sources(directory):
    data = DataConfig(path=str(directory))
    tables = open_training_tables(data)
    return tables, summarize_labels(tables.training), create_sources(tables, data, DENSITY)


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path_factory.mktemp("records")))


@pytest.fixture
def prepared_names(empty_cache, monkeypatch):
    """The names of the tables whose samples have been prepared."""
    names, create_sample = [], sources.create_sample
    monkeypatch.setattr(
        sources,
        "create_sample",
        lambda table, density: names.append(table.name) or create_sample(table, density),
    )
    return names


def test_batches_match_their_specs_and_are_deterministic_after_pickling():
    loader = create_loader([create_rendered_source(24), create_rendered_source(8)._replace(weight=0.3)])
    dataset = loader.create_dataset(0)
    batches = [dataset[step] for step in range(12)]
    specs = {
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), batch) for batch in batches
    }
    assert specs == set(loader.specs)
    assert [spec.inputs.box_mask.shape for spec in loader.specs] == [(16, 40), (8, 96)]
    np.testing.assert_equal(pickle.loads(pickle.dumps(dataset))[7], batches[7])
    assert not np.array_equal(loader.create_dataset(1)[7].inputs.image, batches[7].inputs.image)


@pytest.mark.parametrize("host_count", [2, 4])
def test_per_host_batches_concatenate_to_the_single_host_batch(host_count):
    source = create_rendered_source(24)
    datasets = []
    for host in range(host_count):
        local_indices = HostShards(host, host_count).get_local_indices(24).tolist()
        local_source = source._replace(samples={index: source.samples[index] for index in local_indices})
        datasets.append(create_loader([local_source], host, host_count).create_dataset(0))
    expected = create_loader([source]).create_dataset(0)
    for step in range(8):
        actual = jax.tree.map(
            lambda *arrays: np.concatenate(arrays), *(dataset[step] for dataset in datasets)
        )
        np.testing.assert_equal(actual, expected[step])


def test_one_table_fills_the_batches_of_one_host_but_not_of_two():
    source = create_rendered_source(1)
    assert create_loader([source]).create_dataset(0)[0].inputs.box_mask[:, 0].all()
    with pytest.raises(ValueError, match="only 1 of 2 hosts get a training table"):
        create_loader([source], 0, 2)


def test_a_sampler_mixes_by_weight_and_draws_each_table_once_an_epoch():
    sampler = ShardSampler([np.arange(30), np.arange(0), np.arange(5), np.arange(0)], [3, 0, 1, 0], [0])
    draws = [sampler[position] for position in range(80)]
    assert Counter(draws[:40]) == {(0, n): 1 for n in range(30)} | {(2, n): 2 for n in range(5)}
    assert sorted(draws[:40]) == sorted(draws[40:]) and draws[:40] != draws[40:]
    assert sampler[3] == draws[3]


def test_tables_prepared_on_demand_give_the_same_batches():
    cached, on_demand = (create_loader([create_rendered_source(8, flag)]) for flag in (True, False))
    np.testing.assert_equal(on_demand.create_dataset(0)[1], cached.create_dataset(0)[1])


def test_rendered_tables_are_cached_by_config_and_content(prepared_names, tmp_path, monkeypatch):
    def count_prepared(count, config):
        prepared_names.clear()
        create_rendered_source(count, config=config)
        return len(prepared_names)

    assert [count_prepared(count, RENDER) for count in (2, 2, 3)] == [2, 0, 1]
    assert count_prepared(2, replace(RENDER, max_rows=5)) == 2
    for name, text, expected in ("a", "Ports", 2), ("moved", "Ports", 0), ("a", "Harbors", 2):
        (path := tmp_path / f"{name}.json").write_text(f'{{"t": "<table><tr><td>{text}<td>7</table>"}}')
        assert count_prepared(2, replace(RENDER, html=str(path))) == expected
    monkeypatch.setattr(rendered, "_VERSION", -1)
    assert count_prepared(2, RENDER) == 2


def test_cached_dataset_is_not_parsed_again_after_a_move(empty_cache, tmp_path, monkeypatch):
    write_html_examples(tmp_path / "first", "train/a", "valid/b")
    write_files(tmp_path / "first", "train/c.xml", "train/c.png", "train/c_words.json")
    _, expected_labels, (expected,) = open_sources(tmp_path / "first")
    for name in ("_load_html_example", "_load_xml_example"):
        monkeypatch.setattr(file_dataset, name, lambda *_: pytest.fail("a table was parsed"))
    _, labels, (actual,) = open_sources((tmp_path / "first").rename(tmp_path / "second"))
    assert labels == expected_labels
    np.testing.assert_equal(list(actual.samples), list(expected.samples))


@pytest.mark.parametrize("name", ["a.png", "a.html", "a_words.json"])
def test_a_changed_file_is_prepared_again(prepared_names, tmp_path, name):
    write_html_examples(tmp_path, "train/a", "valid/b")
    open_sources(tmp_path)
    path = tmp_path / "train" / name
    if name.endswith(".png"):
        Image.new("L", (90, 60), 200).save(path)
    else:
        path.write_bytes(path.read_bytes() + b" ")
    open_sources(tmp_path)
    assert prepared_names == ["a", "a"]


def test_invalid_and_boxless_tables_are_skipped_with_a_warning(empty_cache, tmp_path, caplog):
    write_html_examples(tmp_path, "train/a", "valid/b")
    write_files(
        tmp_path,
        "train/no_image.html",
        "train/no_boxes.html",
        "train/no_boxes.png",
        "valid/c.html",
        "valid/c.png",
    )
    for _ in range(2):
        caplog.clear()
        tables, _, (source,) = open_sources(tmp_path)
        assert source.usable_mask.tolist() == [True, False]
        assert [table.name for table in tables.validation] == ["b"]
        assert "no_image.html: no image" in caplog.text and "1 tables are left out" in caplog.text


def test_malformed_json_line_fails_at_startup(empty_cache, tmp_path):
    write_files(tmp_path, "train/a.png", "val/b.png")
    write_json_lines(tmp_path / "set.jsonl", create_record("a.png", "train"), create_record("b.png", "val"))
    assert open_sources(tmp_path)[2][0].sizes[:, 0].tolist() == [2]
    write_json_lines(
        tmp_path / "set.jsonl",
        create_record("a.png", "train"),
        {"split": "train"},
        create_record("b.png", "val"),
    )
    with pytest.raises(ValueError, match="needs its image's name"):
        open_sources(tmp_path)


def test_the_label_summaries_have_the_repr_that_stored_checksums_hash(tmp_path):
    write_html_examples(tmp_path, "a", "b")
    assert repr(summarize_labels(load_tables(tmp_path))) == repr([("a", TABLE.cells), ("b", TABLE.cells)])
