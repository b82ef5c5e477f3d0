"""IAM and RIMES are licensed, so these tests write small trees in their layouts."""

import errno
import fcntl
import html
import json
import runpy
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from core_jax.io.images import load_grayscale
from core_jax.training.config_file import load_config
from ngi_jax import training
from ngi_jax.commands.group import command
from ngi_jax.config import DataConfig
from ngi_jax.corpora import builder
from ngi_jax.corpora.prepare import prepare_corpus
from ngi_jax.corpora.registry import UNITS
from ngi_jax.data.dataset import load_rows
from ngi_jax.splits.domains import SUBSETS

ROOT = Path(__file__).parents[3]
WORDS = [
    "the",
    "move",
    "stop",
    "life",
    "from",
    "peer",
    "Mr.",
    "is",
    "to",
    "be",
    '"',
    "#",
    "M Ps",
    "été",
    "1958",
    "d'un",
]
PAGE_SPLITS = ["train"] * 4 + ["valid", "test"]


def create_pixels(seed, size=(40, 24)):
    """Returns strokes that depend on `seed`, so that swapped images are detected."""
    pixels = np.full(size[::-1], 255, np.uint8)
    pixels[6:-6, 6:-6:4] = np.random.default_rng(seed).integers(0, 60, pixels[6:-6, 6:-6:4].shape)
    return pixels


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8", newline="")
    else:
        Image.fromarray(content).save(path)


def write_iam(root):
    """Returns the expected text, split, writer and pixels, by unit and image name."""
    expected = {"words": {}, "lines": {}}
    tables = {name: [f"#--- {name}.txt ---#", "#"] for name in ("words", "lines", "forms")}
    lists = {"train": [], "valid": [], "test": [], None: []}
    for page, split in enumerate([*PAGE_SPLITS, None]):
        form, writer = f"a01-{page:03}u", f"{page + 100}"
        tables["forms"].append(f"{form} {writer} 2 prt 7 5 52 36")
        for row in range(4):
            line, words = f"{form}-{row:02}", WORDS[4 * row : 4 * row + 4]
            lists[split].append(line)
            status = "err" if (page, row) == (0, 0) else "ok"
            tables["lines"].append(f"{line} {status} 154 19 408 746 1661 89 {'|'.join(words)}")
            crops = [("lines", line, " ".join(words))]
            for word_index, word in enumerate(words):
                components = " 1" * (word_index == 1)
                tables["words"].append(
                    f"{line}-{word_index:02} {status} 154{components} 408 -1 27 51 AT {word}"
                )
                crops.append(("words", f"{line}-{word_index:02}", word))
            for unit, name, text in crops:
                write_file(
                    root / unit / "a01" / form / f"{name}.png", pixels := create_pixels(list(name.encode()))
                )
                if split and (status == "ok" or unit == "lines"):
                    expected[unit][f"{name}.png"] = (text, split, writer, pixels.tolist())
    for name, lines in tables.items():
        write_file(root / "ascii" / f"{name}.txt", "\n".join(lines) + "\n")
    for split, name in (("train", "trainset"), ("valid", "validationset1"), ("test", "testset")):
        write_file(root / "task" / f"{name}.txt", "\r\n".join(lists[split]))
    write_file(root / "words/a01/a01-001u/a01-001u-00-02.png", "")  # IAM itself has two empty image files
    del expected["words"]["a01-001u-00-02.png"]
    return expected


def write_rimes(root):
    expected = {"words": {}, "lines": {}}
    for split, table, images in (
        ("train", "groundtruth_training_icdar2011.txt", "trainingsnippets_icdar/training_WR"),
        ("valid", "ground_truth_validation_icdar2011.txt", "validationsnippets_icdar/testdataset_ICDAR"),
        ("test", "grount_truth_test_icdar2011.txt", "data_test"),
    ):
        files = {f"lot_1/00001_L/00001_L_0_{index}.tiff": word for index, word in enumerate(WORDS)}
        write_file(root / table, "\ufeff" + "".join(f"{file} {word}\r\n" for file, word in files.items()))
        for file, word in files.items():
            write_file(root / images / file, pixels := create_pixels(list(f"{split}{file}".encode())))
            expected["words"][f"{Path(images).name}/{file}"] = (word, split, "00001_L", pixels.tolist())

    pages = {"training_2011.xml": [], "eval_2011_annotated.xml": []}
    for index, split in enumerate(PAGE_SPLITS, 6):
        table, name = (
            ("eval_2011_annotated.xml", "eval") if split == "test" else ("training_2011.xml", "train")
        )
        name, page, lines = f"{name}2011-{index}", create_pixels(index, (60, 48)), ""
        write_file(root / "images_gray" / f"{name}.png", page)
        for row, text in enumerate(["d'un <été>", "A & B"]):
            box = f'Left="-3" Top="{24 * row}" Right="50" Bottom="{24 * row + 24 + 9 * row}"'
            lines += f"<Line Value={quoteattr(html.escape(text))} {box}/>"
            crop = page[24 * row : 24 * row + 24, :50]
            expected["lines"][f"{name}-{row:02}.png"] = (text, split, name, crop.tolist())
        pages[table].append(
            f'<SinglePage FileName="images/{name}.png"><Paragraph>{lines}</Paragraph></SinglePage>'
        )
    for table, elements in pages.items():
        write_file(root / table, f"<DocumentList>{''.join(elements)}</DocumentList>")
    return expected


WRITE_DOWNLOAD = {"iam": write_iam, "rimes": write_rimes}


def load_contents(directory):
    return {
        row.image.name: (row.text, row.split, row.writer, np.asarray(load_grayscale(row.image)).tolist())
        for row in load_rows(directory)
    }


def invoke_command(cli, *arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("the network was used"))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("corpus", WRITE_DOWNLOAD)
def test_every_image_keeps_its_pixels_text_split_and_writer(corpus, unit, tmp_path):
    expected = WRITE_DOWNLOAD[corpus](tmp_path / "download")[unit]
    directory = prepare_corpus(corpus, unit, tmp_path / "download")
    assert len(list(directory.glob("*.array_record-*"))) == 3
    moved = directory.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "download")
    assert load_contents(moved) == expected
    assert "tensorflow" not in sys.modules


def test_a_corpus_is_prepared_again_only_when_it_changes(tmp_path, caplog):
    write_iam(tmp_path)
    first = prepare_corpus("iam", "words", tmp_path)
    assert "skipped a01-001u-00-02.png" in caplog.text
    caplog.clear()
    assert prepare_corpus("iam", "words", tmp_path) == first
    assert "skipped" not in caplog.text

    shutil.rmtree(tmp_path / "task")
    for name, form in (("train", "a01-002u"), ("validation", "a01-003u"), ("test", "a01-006u")):
        write_file(tmp_path / "splits" / f"{name}.uttlist", form)
    rows = load_rows(prepare_corpus("iam", "words", tmp_path))
    assert {(row.writer, row.split) for row in rows} == {("102", "train"), ("103", "valid"), ("106", "test")}


@pytest.mark.parametrize("lock_errno", [None, errno.ENOLCK, errno.ENOSYS])
def test_concurrent_preparation_produces_one_dataset(lock_errno, tmp_path, monkeypatch):
    supports_locks = lock_errno is None
    expected, output_root = write_rimes(tmp_path)["lines"], tmp_path / "store"
    built_directories, build_dataset, build_lock, barrier = (
        [],
        builder.build_dataset,
        threading.Lock(),
        threading.Barrier(1 if supports_locks else 3),
    )

    def build_then_wait(*arguments):
        with build_lock:
            built_directories.append(directory := build_dataset(*arguments))
        barrier.wait(30)  # without locks, no thread renames until all have written
        return directory

    def fail_to_lock(*_):
        raise OSError(lock_errno, "the file system does not support locks")

    monkeypatch.setattr(builder, "build_dataset", build_then_wait)
    if not supports_locks:
        monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    with ThreadPoolExecutor(3) as pool:
        (directory,) = set(
            pool.map(lambda _: prepare_corpus("rimes", "lines", tmp_path, str(output_root)), range(3))
        )
    assert len(built_directories) == barrier.parties
    assert load_contents(directory) == expected
    assert [path for path in output_root.iterdir() if path.is_dir()] == [directory]


@pytest.mark.parametrize("split", ["kmeans", "lexicon"])
@pytest.mark.parametrize(("corpus", "expected_name"), [("iam", "words.tgz"), ("rimes", "training_WR")])
def test_a_missing_download_raises_with_instructions(corpus, expected_name, split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        FileNotFoundError, match=rf"data/{corpus} .*{expected_name}.*configs/copiste_kmeans\.py"
    ):
        training.run(load_config(ROOT / f"configs/{corpus}_{split}.py").to_dict(), tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("corpus", "unit", "file", "content", "message"),
    [
        ("iam", "words", "words", None, "no image for 60 of 60 train rows, such as a01-000u-01-00.png"),
        ("iam", "lines", "task", None, "has no partition"),
        ("iam", "lines", "aachen/test.uttlist", "a01-000u", "contain a partition of IAM; keep one"),
        ("iam", "lines", "task/test.txt", "a01-000u-00", "listed in both"),
        ("iam", "words", "ascii/words.txt", "#\na01-000u-00-00 ok 154", r"words\.txt: line 2 is not"),
        ("iam", "words", "copy/words.txt", "#", "different copies of words.txt"),
        ("rimes", "words", "data_test", None, "no image for 16 of 16 test rows"),
        ("rimes", "lines", "training_2011.xml", "<DocumentList><Sin", "the XML is malformed"),
        ("rimes", "pages", "unused", "", "unit must be one of words, lines, got 'pages'"),
    ],
)
def test_a_malformed_download_is_rejected(corpus, unit, file, content, message, tmp_path):
    WRITE_DOWNLOAD[corpus](tmp_path)
    if content is None:
        shutil.rmtree(tmp_path / file)
    else:
        write_file(tmp_path / file, content)
    with pytest.raises((ValueError, OSError), match=message):
        prepare_corpus(corpus, unit, tmp_path)


def test_an_unwritable_output_root_is_reported(tmp_path):
    write_rimes(tmp_path)
    write_file(tmp_path / "file", "")
    with pytest.raises(OSError, match=r"cannot write in .*--config\.data\.prepared"):
        prepare_corpus("rimes", "lines", tmp_path, str(tmp_path / "file" / "prepared"))


def test_a_corrupt_record_file_is_reported(tmp_path):
    write_rimes(tmp_path)
    directory = prepare_corpus("rimes", "lines", tmp_path)
    next(directory.glob("*-train.array_record-*")).write_bytes(b"truncated")
    with pytest.raises(ValueError, match=f"delete {directory}"):
        load_grayscale(load_rows(directory)[0].image)


def test_the_split_command_gives_the_split_that_training_uses(tmp_path):
    write_rimes(tmp_path / "rimes")
    invoke_command(
        command, "split", tmp_path / "rimes", "--corpus", "rimes", "--by", "lexicon", "-o", tmp_path / "out"
    )
    for split in ("lexicon", str(tmp_path / "out")):
        data = DataConfig(path=str(tmp_path / "rimes"), corpus="rimes", split=split)
        assert load_rows(tmp_path / "out") == training.load_configured_rows(data)


@pytest.mark.parametrize("policy", ["cpu", "accelerator"])
def test_the_launcher_trains_on_iam_and_its_split_can_be_evaluated(policy, tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_BACKEND_POLICY", policy)
    write_iam(tmp_path / "iam")
    for module in ("core_jax.backend.runtime", "ngi_jax.commands.options"):
        monkeypatch.setattr(f"{module}.prepare_process", lambda training=False: None)
    overrides = {
        "data.path": tmp_path / "iam",
        "data.batch_columns": 64,
        "data.augmentation": 0.0,
        "model.encoder": ((8, 4, 4, 4, 2), (8, 4, 3, 4, 2)),
        "model.decoder.layers": 1,
        "model.decoder.width": 8,
        "model.decoder.heads": 1,
        "model.decoder.feed_forward": 8,
        "search.beam": 1,
        "trainer.steps": 2,
    }
    workdir = tmp_path / "run"
    invoke_command(
        runpy.run_path(str(ROOT / "launch/train.py"))["train"],
        f"--config={ROOT}/configs/iam_kmeans.py",
        f"--workdir={workdir}",
        *(f"--config.{name}={value}" for name, value in overrides.items()),
    )
    subsets = [row.split for row in load_rows(workdir / "split")]
    assert set(subsets) == set(SUBSETS)
    options = ["--split", "target-test", "--model", workdir, "--lm", workdir / "split/target.tsv", "--json"]
    scores = json.loads(invoke_command(command, "evaluate", workdir / "split", *options))
    assert (scores["images"], scores["unreadable"]) == (subsets.count("target-test"), 0)


def test_reading_and_loading_rows_import_no_training_library():
    code = (
        "import sys, ngi_jax.commands.group, ngi_jax.inference.recognizer, ngi_jax.corpora;"
        "import ngi_jax.data.dataset;"
        "print(*{'grain', 'orbax', 'tensorflow_datasets', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
