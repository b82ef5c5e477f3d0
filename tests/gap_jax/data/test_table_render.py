import json
import re
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import ImageFont

from gap_jax.boxes import build_cell_texts
from gap_jax.data.render import RenderConfig, render_table
from gap_jax.data.render.conventions import canonicalize_table
from gap_jax.data.render.fonts import find_families
from gap_jax.formats.html import from_html, to_html
from gap_jax.refinement.words import is_vertical

CONFIG = RenderConfig(sizes=(10,))


@pytest.fixture(scope="module")
def tables():
    return [render_table(CONFIG, seed) for seed in range(300)]


def test_rendering_is_deterministic_across_processes(tables):
    code = (
        "import zlib; from gap_jax.data.render import *\n"
        "print(zlib.crc32(render_table(RenderConfig(sizes=(10,)), 299).image.tobytes()))"
    )
    stdout = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert int(stdout) == zlib.crc32(tables[299].image.tobytes())


def test_box_texts_match_cell_texts(tables):
    for labeled in tables:
        assert build_cell_texts(labeled.boxes, labeled.cell_of, len(labeled.table.cells)) == [
            c.text for c in labeled.table.cells
        ]


def test_every_word_box_contains_foreground_pixels(tables):
    for labeled in tables[:40]:
        for x0, y0, x1, y1 in labeled.boxes.bounds[labeled.cell_of >= 0].tolist():
            darkest, lightest = labeled.image.crop((x0 - 1, y0 - 1, x1 + 1, y1 + 1)).getextrema()
            assert lightest - darkest > 30


def test_rows_and_columns_do_not_overlap_and_captions_are_outside(tables):
    for labeled in tables:
        inside = labeled.cell_of >= 0
        bounds, cells = labeled.boxes.bounds[inside], labeled.cell_of[inside]
        starts, ends = labeled.table.positions[cells], (labeled.table.positions + labeled.table.spans)[cells]
        for axis, low, high, tolerance in ((0, 1, 3, 1), (1, 0, 2, 0)):
            before = ends[:, None, axis] <= starts[None, :, axis]
            assert (bounds[:, None, high] <= bounds[None, :, low] + tolerance)[before].all(), labeled.name
        x, y = labeled.boxes.centres[~inside].T
        x0, y0, x1, y1 = labeled.region
        assert not ((x0 < x) & (x < x1) & (y0 < y) & (y < y1)).any()


def test_variants_have_consistent_labels_and_the_rare_structures():
    variants = [render_table(RenderConfig(max_words=120, variant_probability=1), seed) for seed in range(40)]
    for labeled in variants:  # a rotated header's words are not in horizontal reading order
        texts = build_cell_texts(labeled.boxes, labeled.cell_of, len(labeled.table.cells))
        assert [sorted(text.split()) for text in texts] == [
            sorted(c.text.split()) for c in labeled.table.cells
        ]
    test_rows_and_columns_do_not_overlap_and_captions_are_outside(variants)
    grids = [labeled.table for labeled in variants]
    assert sum(table.spans[:, 0].max() > 6 for table in grids) >= 3
    assert (
        sum(len({cell.column for cell in table.cells if cell.text}) < table.columns for table in grids) >= 3
    )
    assert sum(is_vertical(labeled.boxes).any() for labeled in variants) >= 3


def test_the_tables_are_varied(tables):
    grids = [labeled.table for labeled in tables]
    assert {0, 1, 2, 3} <= {table.header_rows for table in grids}
    assert min(table.rows for table in grids) <= 2 and max(table.rows for table in grids) >= 50
    assert min(table.columns for table in grids) == 1 and max(table.columns for table in grids) >= 15
    assert all(30 < sum(table.spans[:, axis].max() > 1 for table in grids) < 200 for axis in (0, 1))
    words = {text for labeled in tables for text in labeled.boxes.texts}
    assert "$" in words and any(word.startswith("....") for word in words)


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_rows", 0), ("max_columns", -1), ("max_words", 0), ("sizes", ()), ("sizes", (9, 0))],
)
def test_invalid_config_error_names_the_field_and_value(name, value):
    with pytest.raises(ValueError, match=rf"^{name} must .* got {re.escape(str(value))}$"):
        RenderConfig(**{name: value})


def test_tables_respect_size_limits():
    config = RenderConfig(sizes=(10,), max_rows=4, max_columns=3, max_words=30)
    for labeled in (render_table(config, seed) for seed in range(150)):
        assert 1 <= labeled.table.rows <= 4 and 1 <= labeled.table.columns <= 3
        # Plus one dot leader per row.
        assert labeled.table.rows == 1 or (labeled.cell_of >= 0).sum() <= 30 + labeled.table.rows


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a||b/||/c||d", "<tr><td>a</td><td>b</td></tr><tr><td>c</td><td>d</td></tr>"),
        ("a|/b|c", '<tr><td colspan="2">a</td></tr><tr><td>b</td><td>c</td></tr>'),
        ("a|b/|c", '<tr><td rowspan="2">a</td><td>b</td></tr><tr><td>c</td></tr>'),
        ("|b/a|c", "<tr><td></td><td>b</td></tr><tr><td>a</td><td>c</td></tr>"),
    ],
)
def test_canonicalizes_body_cells(rows, expected):
    table = from_html("<table><tr><td>" + rows.replace("|", "<td>").replace("/", "<tr><td>"))
    assert to_html(canonicalize_table(table, True)) == f"<table><tbody>{expected}</tbody></table>"


def test_canonicalizes_header_cells():
    table = from_html(
        "<table><thead><tr><td rowspan=2><td colspan=2>a<td><tr><td>b<td>c<td>d</thead>"
        "<tr><td>e<td rowspan=2>f<td>g<td>h<tr><td>i<td>j<td>k"
    )
    spanning = [cell.text for cell in canonicalize_table(table, True).cells if cell.row_span > 1]
    assert spanning == ["d", "f"]
    assert [cell.text for cell in canonicalize_table(table, False).cells if cell.row_span > 1] == ["d"]


def test_samples_content_from_html(tmp_path):
    html = "<table><tr><th>Town<th>People<tr><td>Maniwaki<td>3,757<tr><td>Amos<td>12,675</table>"
    (tmp_path / "tables.jsonl").write_text(json.dumps({"id": 1, "html": html}))
    config = RenderConfig(sizes=(10,), html=str(tmp_path / "tables.jsonl"), html_share=1)
    rendered = [render_table(config, seed).table for seed in range(10)]
    assert from_html(html) in rendered


def test_finds_fonts_by_glob_pattern(tmp_path, tables):
    (tmp_path / "custom.ttf").write_bytes(ImageFont.load_default(10).font_bytes)
    rendered = render_table(RenderConfig(sizes=(10,), fonts=(f"{tmp_path}/*.ttf",)), 0)
    assert find_families((f"{tmp_path}/*.ttf",))[0].regular == str(tmp_path / "custom.ttf")
    assert np.array_equal(rendered.table.grid, tables[0].table.grid)
    with pytest.raises(FileNotFoundError, match="no font matches"):
        render_table(RenderConfig(fonts=(f"{tmp_path}/*.otf",)), 0)


def test_documentation_example_runs(run_examples):
    example = run_examples("reference/table-renderer.md")
    assert example["lines"].table == example["labelled"].table
    assert example["lines"].cell_of.min() == 0
