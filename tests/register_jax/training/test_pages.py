import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from core_jax.training.config_file import load_config
from gap_jax.config import parse_config
from ngi_jax.data.dataset import Row
from ngi_jax.pages.discovery import PageFinder
from register_jax.training.composition import compose_page
from register_jax.training.ink_pieces import InkSource
from register_jax.training.lectaurep import label_page
from register_jax.training.run_setup import RunSetup, load_labeled_table


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory, rng, rows = tmp_path_factory.mktemp("crops"), random.Random(0), []
    words = ["".join(rng.choices("aemnorsuldpg", k=rng.randint(4, 9))) for _ in range(12)]
    for index, text in enumerate([*"0123", *words]):
        draw = ImageDraw.Draw(image := Image.new("L", (220, 60), 255))
        draw.text((10, 10), text, 0, ImageFont.load_default(32))
        image.save(path := directory / f"{index}.png")
        rows.append(Row(path, text))
    return InkSource(rows)


@pytest.mark.parametrize("seed", range(6))
def test_a_composed_page_loads_with_its_grid(source, tmp_path, seed):
    page = compose_page(source, [None], seed)
    page.save(tmp_path, "page")
    table = load_labeled_table(PageFinder().open_page(tmp_path / "page.xml"))
    cells = [table.table.cells[index] if index >= 0 else None for index in table.cell_of]
    assert {cell: cells.count(cell) for cell in cells} == {
        cell: len(lines) for cell, lines in page.lines.items() if lines
    }
    is_body = (table.cell_of >= 0) & (table.table.positions[table.cell_of, 0] >= page.header_rows)
    for axis in range(2):  # the mean position increases with the row, and with the column
        indices, centers = (
            table.table.positions[table.cell_of[is_body], axis],
            table.boxes.centres[is_body, 1 - axis],
        )
        assert (np.diff([centers[indices == index].mean() for index in np.unique(indices)]) > 0).all()


def test_exports_are_split_by_their_names(source, tmp_path, request):
    for seed, name in enumerate(["real", "real", "valid", "composed"]):
        compose_page(source, [None], seed).save(tmp_path / name, str(seed))
    config = load_config(request.config.rootpath / "configs/registers.py")
    config.data.path = str(tmp_path / "*")
    tables, _ = RunSetup.open_dataset(parse_config(config.to_dict()))
    assert [[table.name for table in part] for part in tables[:3]] == [
        ["0.xml", "1.xml"],
        ["3.xml"],
        ["2.xml"],
    ]


def test_the_rows_of_a_repertoire_start_at_serial_numbers(tmp_path):
    columns = {
        1: (20, 80, [(0, "12"), (2, "13")]),
        5: (300, 700, list(enumerate("abcd"))),
        7: (800, 880, [(1, "2.20")]),
    }
    blocks = "".join(
        f'<TextBlock ID="b{number}" TAGREFS="T{number}" '
        f'HPOS="{left}" VPOS="0" WIDTH="{right - left}" HEIGHT="300">'
        + "".join(
            f'<TextLine ID="l{number}{row}" '
            f'HPOS="{left}" VPOS="{50 + 40 * row}" WIDTH="{right - left}" HEIGHT="36">'
            f'<String CONTENT="{text}"/></TextLine>'
            for row, text in lines
        )
        + "</TextBlock>"
        for number, (left, right, lines) in columns.items()
    )
    tags = "".join(f'<OtherTag ID="T{number}" LABEL="Col_{number}"/>' for number in columns)
    (tmp_path / "page.xml").write_text(
        '<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><MeasurementUnit>pixel'
        f'</MeasurementUnit></Description><Tags>{tags}</Tags><Layout><Page WIDTH="900" HEIGHT="300">'
        f"<PrintSpace>{blocks}</PrintSpace></Page></Layout></alto>"
    )
    Image.new("L", (900, 300), 240).save(tmp_path / "page.png")
    lines = label_page(PageFinder().open_page(tmp_path / "page.xml")).lines
    assert {cell[:2]: " ".join(line.text for line in lines[cell]) for cell in lines} == {
        (0, 0): "12", (0, 4): "a b", (0, 6): "2.20", (1, 0): "13", (1, 4): "c d",
    }  # fmt: skip
