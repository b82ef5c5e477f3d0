"""Runs `register-jax` with a fake recognizer."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lxml import etree
from PIL import Image, ImageDraw

from core_jax.io.documents import iter_pages
from core_jax.io.images import UnreadableImage
from ngi_jax.pages.page import Page
from ngi_jax.pages.page_xml import format_points
from register_jax.cli import main
from tests.register_jax.writers.builders import PAGE_SIZE, build_page

ROWS = [["Roy", "34", "=A1"], ["Côté?", "", '"'], ["Marie\nAnne", None, "<b>"]]


def render_scan():
    canvas = ImageDraw.Draw(image := Image.new("L", PAGE_SIZE, 235))
    for line in build_page(ROWS, unassigned=["Census"]).reading.lines:
        canvas.text(line.polygon[0], line.text, 20, font_size=20)
    return image


def read_layout_file(source, index):
    """Returns `ROWS` for a layout file that has their lines, in any order."""
    page = build_page(
        ROWS, unassigned=["Census"], file=str(source.file), kind="annotated", index=index, source=source
    )
    line_by_id = {line.id: line for line in page.reading.lines}
    reading = replace(page.reading, lines=tuple(line_by_id[line.id] for line in source.lines))
    return replace(page, reading=reading, has_own_grid=b"TableCell" in source.file.read_bytes())


def stream_pages(calls, documents, lm, beam, *, pages, **options):
    """A file named `towns` has another layout, and one named `cover` has no table."""
    calls.append({"lm": lm, "beam": beam, **options})
    for index, source in enumerate(documents):
        if isinstance(source, Page):
            yield read_layout_file(source, index)
            continue
        contents = {"towns": {"rows": [["Laval"]], "names": ["Town"], "sheet": 1}, "cover": {"rows": []}}
        for page in iter_pages(source, pages, index):
            if isinstance(page, UnreadableImage):
                yield page
                continue
            yield build_page(
                **contents.get(Path(source.name).stem, {"rows": ROWS}),
                unassigned=["Census"],
                file=str(source),
                image_size=page.image.size,
                number=page.number,
                page_count=page.page_count,
                is_pdf=page.is_pdf,
                index=index,
                source=source,
            )


@pytest.fixture
def stream_calls():
    return []


@pytest.fixture
def run_read(shell, monkeypatch, stream_calls):
    recognizer = SimpleNamespace(stream=partial(stream_pages, stream_calls))
    module = SimpleNamespace(RegisterRecognizer=SimpleNamespace(load=lambda *_: recognizer))
    monkeypatch.setitem(sys.modules, "register_jax.recognizer", module)
    monkeypatch.setattr("register_jax.commands.read.prepare_process", lambda: None)
    scan = render_scan()
    for name in ("census.png", "towns.png", "cover.png"):
        scan.save(name)
    scan.save("volume.pdf", save_all=True, append_images=[scan], resolution=72)
    return partial(shell, main, "read")


@pytest.fixture
def write_export(run_read):
    """Returns a function that writes `export/census.xml`, with the lines in reverse order and no table."""

    def write():
        Path("export").mkdir()
        render_scan().save("export/census.png")
        lines = "".join(
            f'<TextLine id="{line.id}"><Coords points="{format_points(np.array(line.polygon))}"/>'
            "<TextEquiv><Unicode>old</Unicode></TextEquiv></TextLine>"
            for line in build_page(ROWS, unassigned=["Census"]).reading.lines[::-1]
        )
        Path("export/census.xml").write_text(
            '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2013-07-15">'
            '<Page imageFilename="census.png" imageWidth="600" imageHeight="400">'
            f'<TextRegion id="table_1"><Coords points="0,0 600,0 600,400"/>{lines}</TextRegion>'
            "</Page></PcGts>"
        )

    return write


@pytest.fixture
def parse_cells():
    """Returns a function from a PAGE file to the text of each (row, column)."""

    def parse(path):
        cells = {}
        for region in etree.parse(path).iterfind(".//{*}TableRegion/{*}TextRegion"):
            role = region.find("{*}Roles/{*}TableCellRole")
            position = int(role.get("rowIndex")), int(role.get("columnIndex"))
            cells[position] = region.findtext("{*}TextEquiv/{*}Unicode")
        return cells

    return parse
