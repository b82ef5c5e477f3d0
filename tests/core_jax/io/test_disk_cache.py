import os

import pytest

from core_jax.io import disk_cache, permissions
from core_jax.io.atomic_write import PARTIAL_PREFIX


def test_the_least_recently_used_entry_is_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_MAX_NAMESPACE_BYTES", 60)
    for timestamp, key in enumerate("ab"):
        with disk_cache.write_entry("example", key) as path:
            path.write_bytes(bytes(10))
        os.utime(tmp_path / "example" / key, (timestamp, timestamp))
    assert disk_cache.find_entry("example", "a")
    with disk_cache.write_entry("example", "c") as path:
        path.write_bytes(bytes(10))
    assert [bool(disk_cache.find_entry("example", key)) for key in "abc"] == [True, False, True]


def test_abandoned_partial_files_are_deleted_and_recent_ones_are_kept():
    abandoned, recent = (disk_cache.get_directory("partial") / f"{PARTIAL_PREFIX}{name}" for name in "ab")
    abandoned.touch(), recent.touch(), os.utime(abandoned, (0, 0))
    with disk_cache.write_entry("partial", "key") as path:
        path.touch()
    assert recent.exists() and not abandoned.exists()


CONTENT = bytes(range(256)) * 64


def store_entry(key="key"):
    with disk_cache.write_entry("example", key) as path:
        path.write_bytes(CONTENT)


@pytest.fixture
def entry_path(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "parent/cache"))
    store_entry()
    assert disk_cache.read_entry("example", "key") == CONTENT
    return tmp_path / "parent/cache/example/key"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[-16:],
        lambda content: content[:4096].ljust(len(content), b"\0"),
        lambda content: b"\1" + content[1:],
    ],
)
def test_a_corrupt_entry_is_a_miss_until_it_is_rewritten(entry_path, corrupt):
    entry_path.write_bytes(corrupt(entry_path.read_bytes()))
    assert disk_cache.read_entry("example", "key") is None
    store_entry()
    assert disk_cache.read_entry("example", "key") == CONTENT


def test_an_entry_under_another_key_is_a_miss(entry_path):
    entry_path.rename(entry_path.with_name("other"))
    assert disk_cache.find_entry("example", "other") is None


def test_a_new_cache_is_private_under_any_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "parent/cache"))
    previous_umask = os.umask(0)
    try:
        store_entry()
    finally:
        os.umask(previous_umask)
    assert [path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")] == [0] * 4


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o702])
@pytest.mark.parametrize("parent_index", [0, 1, 2])
def test_a_directory_with_other_writers_disables_the_cache_with_one_warning(
    entry_path, parent_index, mode, monkeypatch, caplog
):
    monkeypatch.setattr(permissions, "_find_private_group_id", lambda: None)
    (directory := entry_path.parents[parent_index]).chmod(mode)
    assert disk_cache.find_entry("example", "key") is None
    with pytest.raises(PermissionError):
        store_entry("new")
    (message,) = caplog.messages
    assert f"{directory} (mode {mode:o})" in message and "NGI_JAX_CACHE" in message


def test_a_sticky_directory_may_be_an_ancestor_but_not_the_cache_root(entry_path):
    entry_path.parents[2].chmod(0o1777)
    assert disk_cache.find_entry("example", "key")
    entry_path.parents[1].chmod(0o1777)
    assert disk_cache.find_entry("example", "key") is None


def test_the_user_private_group_may_write(entry_path, monkeypatch):
    monkeypatch.setattr(permissions, "_find_private_group_id", lambda: entry_path.stat().st_gid)
    entry_path.parents[1].chmod(0o775)
    assert disk_cache.find_entry("example", "key")


def test_the_cache_of_another_user_is_not_used(entry_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: entry_path.stat().st_uid + 1)
    assert disk_cache.find_entry("example", "key") is None
    assert "belongs to another user" in caplog.text


def test_a_symlink_is_followed_only_if_no_other_user_can_replace_it(entry_path, tmp_path, monkeypatch):
    (link_directory := tmp_path / "links").mkdir(0o700)
    (link_directory / "inner").symlink_to("../parent/cache")
    (tmp_path / "outer").symlink_to(link_directory / "inner")
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "outer"))
    assert disk_cache.read_entry("example", "key") == CONTENT
    link_directory.chmod(0o777)
    assert disk_cache.read_entry("example", "key") is None


@pytest.mark.parametrize("is_symlink", [False, True])
def test_a_file_that_is_not_private_is_replaced(entry_path, is_symlink, tmp_path, caplog):
    entry_path.chmod(0o666)
    if is_symlink:
        entry_path.symlink_to(entry_path.rename(tmp_path / "target"))
    assert disk_cache.find_entry("example", "key") is None
    store_entry()
    assert disk_cache.read_entry("example", "key") == CONTENT
    assert len(caplog.messages) == 1 and entry_path.lstat().st_mode & 0o777 == 0o600
