import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import grain
import pytest

from core_jax.io import record_cache, record_files
from core_jax.io.record_cache import Record, Skipped, cache_records
from core_jax.io.record_source import RecordSource

ITEMS = [bytes([value]) * value for value in range(1, 41)]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(record_files, "_MAX_FILE_RECORDS", 16)
    return tmp_path / "records"


def fill_cache(items, recipe="1", **options):
    """Returns the records, and the items that had to be prepared."""
    prepared = []

    def prepare(item):
        prepared.append(item)
        return Skipped("invalid") if item == b"bad" else Record(item * 100, item[:1] + b"\0")

    return cache_records(items, bytes, prepare, recipe=recipe, description="items", **options), prepared


def list_files(root):
    return sorted(root.glob("*/*"))


def test_only_new_content_is_prepared(root):
    records, prepared = fill_cache(ITEMS)
    assert prepared == ITEMS and len(list_files(root)) == 3
    assert not any(path.stat().st_mode & 0o077 for path in (root, *root.rglob("*")))
    items = [b"new", *ITEMS[::-1], b"new"]
    records, prepared = fill_cache(items)
    assert prepared == [b"new"]
    assert records.source.read(range(len(items))) == [item * 100 for item in items]
    assert records.metadata == [item[:1] + b"\0" for item in items]
    assert fill_cache(ITEMS, recipe="2")[1] == ITEMS
    assert len(fill_cache([])[0].source) == 0


def test_skipped_and_unrequested_items_have_no_record():
    for expected in ([b"bad", b"b"], [b"bad"]):
        records, prepared = fill_cache([b"a", b"bad", b"b"], indices=[1, 2])
        assert prepared == expected
        assert records.metadata == [None, None, b"b\0"] and records.skipped == {1: "invalid"}
    with pytest.raises(LookupError, match="another host"):
        records.source[0]


def test_a_source_is_picklable_and_works_in_grain():
    sources = fill_cache(ITEMS)[0].source.select([5, 30]), fill_cache([b"z"], "2")[0].source
    source = pickle.loads(pickle.dumps(RecordSource.concatenate(sources)))
    dataset = grain.MapDataset.source(source).batch(3, batch_fn=list)
    assert dataset[0] == [ITEMS[5] * 100, ITEMS[30] * 100, b"z" * 100]


def test_a_truncated_file_is_rebuilt(root, caplog):
    fill_cache(ITEMS[:16])
    os.truncate(list_files(root)[0], 500)
    records, prepared = fill_cache(ITEMS[:16])
    assert len(prepared) == 16 and records.source[3] == ITEMS[3] * 100 and "corrupt" in caplog.text


def corrupt_record(path):
    path.write_bytes(path.read_bytes().replace(b"habc", b"HABC", 1))


@pytest.mark.parametrize("modify_file", [corrupt_record, lambda path: path.chmod(0o666)])
def test_a_corrupt_or_world_writable_file_is_rebuilt_at_startup(root, modify_file):
    fill_cache([b"abcdefgh"])
    modify_file(*list_files(root))
    records, prepared = fill_cache([b"abcdefgh"])
    assert prepared == [b"abcdefgh"] and records.source[0] == b"abcdefgh" * 100


def test_corruption_during_a_run_is_an_error_and_the_next_start_rebuilds_the_file(root):
    records, _ = fill_cache([b"abcdefgh"])
    corrupt_record(*list_files(root))
    with pytest.raises(ValueError, match=r"corrupt.*run the same command again"):
        records.source[0]
    assert fill_cache([b"abcdefgh"])[0].source[0] == b"abcdefgh" * 100


def test_a_world_writable_recipe_directory_is_not_used(root, caplog):
    fill_cache(ITEMS)
    list_files(root)[0].parent.chmod(0o777)
    record_cache._create_temporary_root.cache_clear()
    records, prepared = fill_cache(ITEMS)
    assert prepared == ITEMS and records.source[1] == ITEMS[1] * 100
    assert [record.levelname for record in caplog.records].count("WARNING") == 1


def test_eviction_skips_the_files_in_use(root, monkeypatch):
    monkeypatch.setenv("NGI_JAX_RECORD_CACHE_GB", "0")
    in_use, _ = fill_cache(ITEMS)
    fill_cache([b"unused"])
    gc.collect()
    abandoned = list_files(root)[0].with_name(".partial-0.array_record")
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    fill_cache([b"last"])
    assert len(list_files(root)) == 4
    assert in_use.source.read(range(40)) == [item * 100 for item in ITEMS]
    monkeypatch.setenv("NGI_JAX_RECORD_CACHE_GB", "much")
    with pytest.raises(ValueError, match="NGI_JAX_RECORD_CACHE_GB"):
        fill_cache(ITEMS)


def test_concurrent_writers_all_get_their_records(monkeypatch):
    monkeypatch.setenv("NGI_JAX_RECORD_CACHE_GB", "0")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fill_cache(ITEMS)[0].source.read(range(40)), range(8)))
    assert results == [[item * 100 for item in ITEMS]] * 8


def test_a_full_disk_is_an_error_and_leaves_no_file(root, full_disk):
    with full_disk(), pytest.raises(OSError, match="NGI_JAX_CACHE"):
        fill_cache(ITEMS)
    assert not list_files(root)


def test_an_unwritable_cache_falls_back_to_a_temporary_directory(root, caplog):
    root.parent.rmdir()
    root.parent.touch()
    record_cache._create_temporary_root.cache_clear()
    assert fill_cache(ITEMS)[0].source[1] == ITEMS[1] * 100
    assert "not writable" in caplog.text
