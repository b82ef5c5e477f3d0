"""These tests write small trees in the layout of the Copiste repository."""

import runpy
import shutil
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from click.testing import CliRunner
from PIL import Image

from core_jax.config import build_config
from core_jax.training.config_file import load_config
from ngi_jax import Recognizer, training
from ngi_jax.config import DataConfig
from ngi_jax.corpora import copiste, word_segmentation
from ngi_jax.corpora.prepare import prepare_corpus
from ngi_jax.data.dataset import load_rows
from ngi_jax.metrics import error_rates
from ngi_jax.splits.domains import SUBSETS

ROOT = Path(__file__).parents[3]
CONFIG_PATHS = sorted(ROOT.glob("configs/copiste*.py"))
PAGE_NAMES = ["imp_wikitexte_0001", "wikitexte_0001_1", "wikitexte_0001_2", "wikitexte_0002"]
HEADER_LINES = ["WIKITEXTE-0001", "J'ai lu les conditions", "et je consens", "fins non commerciales."]
BODY_LINES = ["une maison dans la montagne", "le >mai< mois de juin", "un centre commercial du nord"]


@pytest.fixture
def download_directory(tmp_path, monkeypatch, draw):
    """Writes a download at the configs' default path, relative to the new working directory."""
    monkeypatch.chdir(tmp_path)
    directory = Path("data/Copiste-d-un-jour")
    page, elements = Image.new("L", (1000, 1000), 255), []
    for index, text in enumerate(HEADER_LINES + BODY_LINES):
        page.paste(line := draw(text), (0, top := 140 * index))
        box = f'HPOS="0" VPOS="{top}" WIDTH="{line.width}" HEIGHT="{line.height}"'
        elements.append(f'<TextLine ID="l{index}" {box}><String CONTENT={quoteattr(text)}/></TextLine>')
    for subdirectory in ("alto", "jpg"):
        (directory / subdirectory).mkdir(parents=True)
    for name in PAGE_NAMES:
        page.save(directory / f"jpg/{name}.jpg")
        (directory / f"alto/{name}.xml").write_text(
            '<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description>'
            "<MeasurementUnit>pixel</MeasurementUnit>"
            f"<sourceImageInformation><fileName>{name}.jpg</fileName></sourceImageInformation></Description>"
            '<Layout><Page WIDTH="1000" HEIGHT="1000"><PrintSpace>'
            f"<TextBlock>{''.join(elements)}</TextBlock></PrintSpace></Page></Layout></alto>"
        )
    return directory


def load_config_rows(config_path, overrides=()):
    data = load_config(config_path, dict(overrides)).data
    return training.load_configured_rows(build_config(DataConfig, data.to_dict()))


def test_lines_are_split_by_writer_and_exclude_the_sheet_header(download_directory):
    rows = load_config_rows(ROOT / "configs/copiste.py")
    assert [row.text for row in rows] == BODY_LINES * len(PAGE_NAMES)
    writers_and_splits = {(row.writer, row.split) for row in rows}
    writers, splits = map(sorted, zip(*writers_and_splits, strict=True))
    assert writers == ["imp_wikitexte_0001", "wikitexte_0001", "wikitexte_0002"]
    assert splits == ["test", "train", "valid"]


def test_words_exclude_struck_out_lines_and_are_segmented_once(download_directory, monkeypatch):
    directory = prepare_corpus("copiste", "words", download_directory)
    expected = f"{BODY_LINES[0]} {BODY_LINES[2]}".split() * len(PAGE_NAMES)
    assert [row.text for row in load_rows(directory)] == expected
    monkeypatch.delattr(word_segmentation, "segment_words")
    assert prepare_corpus("copiste", "words", download_directory) == directory


def test_nested_and_duplicate_pages_are_read_once(download_directory, caplog):
    for name in ("first", "second"):
        shutil.copytree(download_directory, Path("nested/data", name))
    rows = load_rows(prepare_corpus("copiste", "lines", Path("nested")))
    assert len(rows) == len(BODY_LINES) * len(PAGE_NAMES) and "has the same name as" in caplog.text


def test_too_few_writers_are_rejected(download_directory):
    (download_directory / "alto/wikitexte_0002.xml").unlink()
    with pytest.raises(ValueError, match=r"at least 3 writers, and the Copiste download has 2.*git clone"):
        prepare_corpus("copiste", "lines", download_directory)


def test_a_download_without_images_is_rejected(download_directory):
    shutil.rmtree(download_directory / "jpg")
    with pytest.raises(FileNotFoundError, match="has no ALTO file with its page image"):
        prepare_corpus("copiste", "lines", download_directory)


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.stem)
def test_the_header_and_the_missing_download_error_give_the_clone_command(config_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert copiste.CLONE_COMMAND in config_path.read_text()
    with pytest.raises(FileNotFoundError, match=copiste.CLONE_COMMAND):
        load_config_rows(config_path)


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.stem)
@pytest.mark.parametrize("suffix", ["", "/labels.tsv", "/label*.tsv"])
def test_every_config_accepts_a_labels_table(config_path, suffix, tiny_data):
    rows = load_config_rows(config_path, {"data.path": f"{tiny_data}{suffix}"})
    assert [row.image for row in rows] == [row.image for row in load_rows(tiny_data)]


def test_an_empty_path_does_not_search_the_working_directory(download_directory):
    assert not load_config_rows(ROOT / "configs/copiste.py", {"data.path": ""})


def test_a_run_on_a_labels_table_resumes_with_or_without_the_corpus_setting(tiny_data):
    signatures = []
    for overrides in ({}, {"data.corpus": "", "data.unit": "words"}):
        config = load_config(ROOT / "configs/copiste.py", {"data.path": str(tiny_data), **overrides})
        signatures.append(training.resolve_setup(config.to_dict(), device_count=1).build_signature())
    assert signatures[0] == signatures[1]


def test_the_launcher_trains_the_recommended_config_on_the_download(download_directory, monkeypatch):
    monkeypatch.setattr("core_jax.backend.runtime.prepare_process", lambda **_: None)
    overrides = {
        "data.batch_columns": 256,
        "model.encoder": ((8, 4, 4, 4, 2), (8, 4, 3, 4, 2)),
        "model.decoder.layers": 1,
        "model.decoder.width": 8,
        "model.decoder.heads": 1,
        "model.decoder.feed_forward": 8,
        "search.beam": 1,
        "trainer.steps": 2,
    }
    arguments = [f"--config={ROOT}/configs/copiste_kmeans.py", "--workdir=run"]
    arguments += [f"--config.{name}={value}" for name, value in overrides.items()]
    launcher = runpy.run_path(str(ROOT / "launch/train.py"))["train"]
    assert CliRunner().invoke(launcher, arguments, catch_exceptions=False).exit_code == 0
    assert {row.split for row in load_rows("run/split")} == set(SUBSETS)


def test_words_of_real_pages_are_legible(shared_data, tmp_path):
    directory = prepare_corpus("copiste", "words", shared_data / "handwriting/pages-copiste", str(tmp_path))
    rows = load_rows(directory)
    predictions = [reading.text for reading in Recognizer.load().read([row.image for row in rows])]
    assert error_rates(predictions, [row.text for row in rows])["cer"] < 0.2
