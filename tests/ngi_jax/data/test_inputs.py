import shutil

import openpyxl
import pytest

from ngi_jax.data.inputs import collect_inputs


@pytest.mark.parametrize("is_zipped", [False, True])
def test_unread_files_are_logged_without_sidecar_files(tmp_path, caplog, is_zipped):
    (path := tmp_path / "scans").mkdir()
    for name in (
        "a.png",
        "b.heic",
        "c.pdf",
        "a.gt.txt",
        "labels.tsv",
        "register.docx",
        "notes.xml",
        "METS.xml",
    ):
        (path / name).write_text("<root/>")
    if is_zipped:
        path = tmp_path / shutil.make_archive(path, "zip", path)
    assert [item.source.name for item in collect_inputs([path], "page").items] == ["a.png", "b.heic", "c.pdf"]
    (message,) = caplog.messages
    assert "2 files" in message and "register.docx" in message and "notes.xml" in message


def test_a_directory_without_inputs_names_its_files(tmp_path):
    (tmp_path / "register.docx").touch()
    with pytest.raises(ValueError, match=r"no images.*register\.docx"):
        collect_inputs([tmp_path], "page")


def test_a_symbolic_link_to_a_directory_is_logged(tmp_path, caplog):
    (tmp_path / "a.png").touch()
    (tmp_path / "volume").symlink_to(tmp_path)
    assert len(collect_inputs([tmp_path], "page").items) == 1
    assert "volume" in caplog.text


def test_a_workbook_is_a_manifest(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["file", "lm"], ["a.png", "none"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "fields.xlsx")
    (item,) = collect_inputs([tmp_path / "fields.xlsx"], "page").items
    assert (item.source, item.lm) == (tmp_path / "a.png", "none")
