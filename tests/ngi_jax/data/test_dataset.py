import io
import tarfile
import zipfile
from datetime import date

import openpyxl
import pytest

from core_jax.io.archives import ZipPath
from ngi_jax.config import ExperimentConfig
from ngi_jax.data.dataset import Row, load_rows, select_split, split_train_validation
from ngi_jax.data.samples import Sample
from ngi_jax.training.task import HandwritingTask


def write_and_load_table(directory, text, name="labels.tsv"):
    (directory / name).write_text(text, "utf-8", newline="")
    return load_rows(directory)


@pytest.mark.parametrize(
    "text",
    [
        'file\ttext\tsplit\na.png\t"Le\ttrain\nb.png\tNA\tvalid\nc.png\tété à"\ttest\n',
        '\ufeffFile;Text;Split\r\na.png;"""Le";Train\r\n;;\r\nb.png;NA;val\r\nc.png;"été\nà""";TEST\r\n',
        'Mots,,\n\nsplit,label,file_name\ntrain,"""Le",a.png\ndev,NA,b.png\ntest,"e\u0301te\u0301 à""",c.png',
        'file\ttext\tsplit\na.png\t"""Le"\ttrain\nb.png\tNA\tvalid\nc.png\t"été\nà"""\ttest\n',
    ],
)
def test_table_dialects_give_the_same_rows(tmp_path, text):
    expected = [("a.png", '"Le', "train"), ("b.png", "NA", "valid"), ("c.png", 'été à"', "test")]
    assert [(row.image.name, row.text, row.split) for row in write_and_load_table(tmp_path, text)] == expected


def test_a_quoted_word_in_unquoted_tsv_keeps_its_quotes(tmp_path):
    assert write_and_load_table(tmp_path, 'file\ttext\na.png\t"Paris"\n')[0].text == '"Paris"'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_null_like_labels_are_parsed_as_text(tmp_path, encoding):
    labels = ["NA", "null", "NaN", "None", "007", "été"]
    table = "file\ttext\r\n" + "".join(f"a.png\t{label}\r\n" for label in labels)
    (tmp_path / "labels.txt").write_bytes(table.encode(encoding))
    assert [row.text for row in load_rows(tmp_path)] == labels


def test_split_names_are_normalized_and_missing_splits_are_logged(tmp_path, caplog):
    rows = write_and_load_table(tmp_path, "file,text,split\na.png,a,Train.\nb.png,b,ｖａｌ\nc.png,c,\n")
    assert [row.split for row in rows] == ["train", "valid", ""]
    assert "1 of 3 rows name no split" in caplog.text


def test_images_are_resolved_in_subdirectories_and_archives(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a.png", "images/b.png"):
        (tmp_path / name).write_text(name)
    with tarfile.open(tmp_path / "crops.tar", "w") as tar:
        member = tarfile.TarInfo("./crops/c.png")
        member.size = 5
        tar.addfile(member, io.BytesIO(b"c.png"))
    rows = write_and_load_table(
        tmp_path, "file,text\na.png,a\nb.png,b\nimages\\b.png,b\nc.png,c\n", "labels.csv"
    )
    assert [row.image.read_bytes() for row in rows] == [b"a.png", b"images/b.png", b"images/b.png", b"c.png"]


def test_an_ambiguous_image_name_is_rejected(tmp_path):
    for directory in "xy":
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "a.png").touch()
    with pytest.raises(ValueError, match=r"a\.png could be"):
        write_and_load_table(tmp_path, "file\ttext\na.png\ta\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png\tword\n", "no header"),
        ("file\ttext\n", "no rows"),
        ("file,text\na.png,a\n```\n", "line 3 .* ends after '```'"),
        ("file,text\na.png,a\0\n", "line 2 contains a NUL"),
        ("file,text\na.png,Paris, Lyon\n", "line 2 has 3 cells"),
        ('file,text\na.png,"Le\nb.png,monde\n', "line 2 has a stray or unclosed quote"),
    ],
)
def test_malformed_tables_are_rejected(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"labels\.tsv: .*{message}"):
        write_and_load_table(tmp_path, text)


def test_validation_is_held_out_by_writer_and_test_rows_are_never_used():
    rows = [Row(f"{n}.png", "a", "test" if n % 7 == 0 else "train", f"writer {n % 20}") for n in range(200)]
    training, validation = split_train_validation(rows)
    assert sorted(training + validation, key=rows.index) == select_split(rows, "train")
    assert len({row.writer for row in validation}) == 2
    assert not {row.writer for row in validation} & {row.writer for row in training}
    with pytest.raises(ValueError, match="its splits are: test, train, all"):
        select_split(rows, "valid")


def test_a_validation_only_character_is_logged(caplog, cache_samples):
    training, validation = (cache_samples([Sample(60, text, "")]) for text in ("ab", "aß"))
    task = HandwritingTask(ExperimentConfig(), training, validation, device_count=1)
    assert "ß" not in task.alphabet and "only the validation rows contain ß" in caplog.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Martin, Jean"', "Petit"], ["Martin, Jean", "Petit"]),
        (['"a; b"', "3,5"], ["a; b", "3,5"]),
        (['"Oui, merci"', "Martin, Jean"], ['"Oui, merci"', "Martin, Jean"]),
        (['"Oui, merci"', '"Le'], ['"Oui, merci"', '"Le']),
    ],
)
def test_tsv_quotes_are_removed_only_if_they_follow_the_excel_convention(tmp_path, cells, expected):
    rows = write_and_load_table(tmp_path, "file\ttext\n" + "".join(f"a.png\t{cell}\n" for cell in cells))
    assert [row.text for row in rows] == expected


def test_a_delimiter_in_a_quoted_heading_does_not_shift_the_columns(tmp_path):
    (row,) = write_and_load_table(tmp_path, '"town, year",file,text,note\nParis,a.png,Marie,x\n')
    assert (row.image.name, row.text) == ("a.png", "Marie")


def test_unknown_splits_are_logged(tmp_path, caplog):
    write_and_load_table(tmp_path, "file,text,split\na.png,a,dev\nb.png,b,target-test\n")
    assert not caplog.text
    write_and_load_table(tmp_path, "file,text,split\na.png,a,train\nb.png,b,tarin\n")
    assert "1 of 2 rows have a split other than train, valid or test ('tarin')" in caplog.text


def create_labels_workbook(labels):
    workbook = openpyxl.Workbook()
    for row in (["Census"], [], ["file", "text", "checked"]):
        workbook.active.append(row)
    for label in labels:
        workbook.active.append(["a.png", label, date(2020, 1, 1), None, "a note without a heading"])
    workbook.create_sheet("Notes").append(["Transcribed in 2020"])
    return workbook


def test_workbook_cells_load_as_displayed(tmp_path):
    workbook = create_labels_workbook([7, 1.5, 1926.0, '"Le', "a,\nb", None, "NA"])
    workbook.active["B4"].number_format, workbook.active["B5"].number_format = "000", "0.00"
    workbook.save(tmp_path / "labels.xlsx")
    assert [row.text for row in load_rows(tmp_path)] == ["007", "1.50", "1926", '"Le', "a, b", "", "NA"]


@pytest.mark.parametrize(
    ("label", "message"), [(date(1926, 3, 1), "a date"), ("#NAME?", "the error value"), ("=A1", "a formula")]
)
def test_a_workbook_label_without_stored_text_is_rejected(tmp_path, label, message):
    create_labels_workbook(["a", label]).save(tmp_path / "labels.xlsx")
    with pytest.raises(ValueError, match=f"row 5 has {message}"):
        load_rows(tmp_path)


def test_a_workbook_formula_loads_as_its_saved_result(tmp_path):
    create_labels_workbook(["=1+1"]).save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(tmp_path / "labels.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</f><v></v>", b"</f><v>2</v>"))
    assert load_rows(tmp_path)[0].text == "2"


def test_an_exported_table_takes_precedence_over_its_workbook(tmp_path, caplog):
    create_labels_workbook(["a"]).save(tmp_path / "labels.xlsx")
    assert write_and_load_table(tmp_path, "file\ttext\na.png\tb\n")[0].text == "b"
    assert "labels.xlsx is not" in caplog.text


def test_an_oversized_transcription_is_not_extracted(tmp_path, caplog, monkeypatch):
    with zipfile.ZipFile(tmp_path / "lines.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", b"")
        archive.writestr("a.gt.txt", "a " * 100_000)
    monkeypatch.setattr(ZipPath, "read_bytes", None)
    with pytest.raises(ValueError, match="no image with a usable"):
        load_rows(tmp_path / "lines.zip")
    assert "200,000 bytes, is over the limit" in caplog.text
