"""Synthetic inputs of any size. Each function writes into a directory and returns the input path."""

import json
import random
from pathlib import Path

import numpy as np
from lxml import etree
from PIL import Image

from gap_jax import Cell, Table, to_html
from ngi_jax.pages import page_xml
from ngi_jax.pages.layout import Layout, Line, Region
from ngi_jax.synthetic.distortions import crop_to_foreground
from ngi_jax.synthetic.fonts import Font
from ngi_jax.synthetic.texts import generate_pseudoword
from samples.render_table import draw_table

_COLUMN_COUNT = 16
_LINES_PER_PAGE = 30
_FONT = Font()


def _generate_text(character_count: int, rng: random.Random) -> str:
    return " ".join(generate_pseudoword(rng) for _ in range(character_count))[:character_count].strip()


def write_line_image(directory: Path, character_count: int) -> Path:
    rng = random.Random(0)
    _FONT.draw_text(_generate_text(character_count, rng), rng).save(path := directory / "line.png")
    return path


def write_scan(directory: Path, pixel_count: int) -> Path:
    """Writes one short line, resized to about `pixel_count` pixels."""
    image = Image.open(write_line_image(directory, 30))
    scale = (pixel_count / image.width / image.height) ** 0.5
    image.resize((int(image.width * scale), int(image.height * scale))).save(path := directory / "scan.jpg")
    return path


def write_names(directory: Path, count: int) -> Path:
    rng = random.Random(count)
    entries = (f"{generate_pseudoword(rng).title()}\n" for _ in range(count))
    (path := directory / "names.txt").write_text("".join(entries), "utf-8")
    return path


def write_word_dataset(directory: Path, count: int) -> Path:
    """Writes a labeled dataset of `count` words."""
    rng, rows = random.Random(0), ["file\ttext\twriter"]
    for index in range(count):
        crop_to_foreground(_FONT.draw_text(text := generate_pseudoword(rng), rng)).save(
            directory / f"{index}.png", compress_level=1
        )
        rows.append(f"{index}.png\t{text}\t{index % 20}")
    (directory / "labels.tsv").write_text("\n".join(rows), "utf-8")
    return directory


def _create_rectangle(left: int, top: int, right: int, bottom: int) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def write_pages(directory: Path, count: int) -> Path:
    """Writes a PAGE export of `count` A4 pages at 300 dpi."""
    rng = random.Random(0)
    for index in range(count):
        page_image, lines = Image.new("L", (2480, 3508), 255), []
        for top in range(100, 100 + 110 * _LINES_PER_PAGE, 110):
            page_image.paste(
                line_image := crop_to_foreground(
                    _FONT.draw_text(_generate_text(rng.randint(30, 80), rng), rng)
                ),
                (200, top),
            )
            right, bottom = 200 + line_image.width, top + line_image.height
            polygon = _create_rectangle(195, top - 5, right + 5, bottom + 5)
            baseline = np.array([(200, bottom - 9), (right, bottom - 9)])
            lines.append(Line(f"l{top}", "", polygon, baseline, etree.Element("TextLine")))
        page_image.save(directory / f"{index}.jpg")
        layout = Layout(f"{index}.jpg", None, [Region("r", _create_rectangle(0, 0, *page_image.size), lines)])
        (directory / f"{index}.xml").write_bytes(
            etree.tostring(page_xml.build_document(layout, "2480", "3508"))
        )
    return directory


def _generate_numeric_table(cell_count: int, seed: int) -> Table:
    rng = random.Random(seed)
    count = cell_count - cell_count % _COLUMN_COUNT
    return Table(
        tuple(
            Cell(*divmod(index, _COLUMN_COUNT), text=f"{rng.uniform(0, 999):.1f}") for index in range(count)
        )
    )


def write_table(directory: Path, box_count: int, name: int = 0) -> Path:
    """Writes a table image, its words file and its reference HTML."""
    image, words = draw_table(table := _generate_numeric_table(box_count, name))
    (directory / f"{name}_words.json").write_text(json.dumps(words))
    (directory / f"{name}.html").write_text(to_html(table))
    image.save(path := directory / f"{name}.png", compress_level=1)
    return path


def write_tables(directory: Path, count: int) -> Path:
    for index in range(count):
        write_table(directory, 96, index)
    return directory


def write_html_pair(directory: Path, cell_count: int) -> Path:
    """Writes `true.html` and `predicted.html`, with the same structure and different texts."""
    for seed, name in enumerate(("true", "predicted")):
        (directory / f"{name}.html").write_text(to_html(_generate_numeric_table(cell_count, seed)))
    return directory


def write_spanning_html_pair(directory: Path, slot_count: int) -> Path:
    """Writes an HTML pair whose header row and first column each span a square grid."""
    grid_size = int(slot_count**0.5)
    span = grid_size - 1
    body = f"<td rowspan={span}>b<td rowspan={span} colspan={span}>c{'<tr>' * (span - 1)}"
    for name in ("true", "predicted"):
        (directory / f"{name}.html").write_text(
            f"<table><tr><td colspan={grid_size}>{name}<tr>{body}</table>"
        )
    return directory
