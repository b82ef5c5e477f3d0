import errno
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core_jax.io.delimited import escape_formula, unescape_formula
from core_jax.io.output_guard import OutputGuard

GUARD, OVERWRITING_GUARD = OutputGuard("read"), OutputGuard("read", overwrite=True)


@pytest.fixture(params=["extended attribute", "cache"])
def output_path(request, tmp_path, monkeypatch):
    """Returns a file that `GUARD` wrote, with each kind of storage for its checksum."""

    def raise_unsupported(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    if request.param == "cache":
        monkeypatch.setattr(os, "setxattr", raise_unsupported, raising=False)
    GUARD.write_bytes(path := tmp_path / "out.tsv", b"first")
    return path


def test_a_command_replaces_its_own_output(output_path):
    for content in (b"second", b"third"):
        GUARD.write_bytes(output_path, content)
    assert output_path.read_bytes() == b"third"


def test_an_edited_output_is_replaced_only_with_overwrite(output_path):
    output_path.write_bytes(b"First")
    with pytest.raises(ValueError, match="--overwrite"):
        GUARD.check_paths([output_path])
    OVERWRITING_GUARD.write_bytes(output_path, b"second")
    GUARD.check_paths([output_path])


def test_another_commands_output_and_a_renamed_output_are_kept(output_path):
    with pytest.raises(ValueError, match="not written by `split`"):
        OutputGuard("split").check_paths([output_path])
    with pytest.raises(ValueError, match="not written by `read`"):
        GUARD.check_paths([output_path.rename(output_path.with_name("labels.tsv"))])


def test_an_edit_during_the_run_is_kept(output_path):
    with pytest.raises(ValueError, match="edited"), GUARD.write_file(output_path) as temporary_path:
        temporary_path.write_bytes(b"second")
        output_path.write_bytes(b"edited")
    assert [path.read_bytes() for path in output_path.parent.iterdir()] == [b"edited"]


def test_overwrite_never_replaces_an_input_or_a_write_protected_file(output_path):
    (link := output_path.with_name("link")).symlink_to(output_path)
    for input_path in (link, output_path / "member.png"):
        with pytest.raises(ValueError, match="also an input"):
            OVERWRITING_GUARD.check_paths([output_path], [input_path])
    output_path.chmod(0o444)
    with pytest.raises(ValueError, match="write-protected"):
        OVERWRITING_GUARD.check_paths([output_path])


def test_an_empty_file_and_a_device_are_writable(tmp_path):
    (path := tmp_path / "tmp.Xa81Kq").touch()
    GUARD.check_paths([path, Path(os.devnull)], suffixes=[".tsv"])
    GUARD.write_bytes(path, b"content")
    GUARD.write_bytes(Path(os.devnull), b"content")


@pytest.mark.parametrize("name", ["a.XLSX", "a.pdf", "a.tsv.gz", "a.json", "a.safetensors"])
def test_the_suffix_of_another_format_is_rejected(tmp_path, name):
    with pytest.raises(ValueError, match=r"use the suffix \.tsv"):
        GUARD.check_paths([tmp_path / name], suffixes=[".tsv"])


@given(st.text("'\"=+-@ a1", max_size=6))
def test_formula_escaping_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text
