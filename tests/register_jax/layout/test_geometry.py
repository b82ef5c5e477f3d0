import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gap_jax import Cell, Table
from gap_jax.structure import TableStructure
from ngi_jax import DetectedLine
from register_jax.layout.boxes import compute_bounds
from register_jax.layout.cells import build_grid
from register_jax.layout.columns import select_edges
from register_jax.layout.double_page import find_fold
from register_jax.layout.header import build_header_cells
from register_jax.layout.page import TableLayout
from register_jax.layout.rectification import Rectification, rectify_page
from register_jax.layout.rows import assign_lines
from register_jax.layout.rules import Rules, drop_subdivisions, find_column_rules, split_lines

RULES, FONT = (40, 240, 440, 700), ImageFont.load_default(24)


def create_line(left, right, y):
    polygon = [[left, y - 24], [right, y - 24], [right, y + 8], [left, y + 8]]
    return DetectedLine(np.array([[left, y], [right, y]], float), np.array(polygon, float))


def draw_page(rows):
    """Each row is a list of lines, and each line a list of (x, word)."""
    draw, lines = ImageDraw.Draw(image := Image.new("L", (740, 80 + 40 * len(rows)), 230)), []
    for x in RULES:
        draw.line((x, 10, x, image.height - 10), 60, 2)
    for index, row in enumerate(rows):
        for words in row:
            for x, word in words:
                draw.text((x, 60 + 40 * index), word, 20, FONT, anchor="ls")
            lines.append(
                create_line(words[0][0], words[-1][0] + FONT.getlength(words[-1][1]), 60 + 40 * index)
            )
    return image, lines


PLAIN_ROW = [[(60, "Kamouraska")], [(260, "Farine")], [(460, "Rimouski")]]


@pytest.mark.parametrize(("angle", "is_negative"), [(0, False), (4, True), (90, False), (183, False)])
def test_a_turned_page_in_perspective_gets_straight_rows_and_its_rules(angle, is_negative):
    image, lines = draw_page([PLAIN_ROW] * 14)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    homography = (
        np.array([[cos, -sin, 500], [sin, cos, 500], [0, 0, 1]])
        @ np.array([[1, 0.03, 0], [0, 1, 0], [4e-5, 8e-5, 1]])
        @ np.array([[1, 0, -370], [0, 1, -320], [0, 0, 1]])
    )

    def project_points(points):
        projected = np.column_stack([points, np.ones(len(points))]) @ homography.T
        return projected[:, :2] / projected[:, 2:]

    inverse = np.linalg.inv(homography)
    coefficients = (inverse / inverse[2, 2]).ravel()[:8].tolist()
    photo = image.transform(
        (1000, 1000), Image.Transform.PERSPECTIVE, coefficients, Image.BILINEAR, fillcolor=230
    )
    lines = [DetectedLine(project_points(line.baseline), project_points(line.polygon)) for line in lines]
    rectified, rectification = rectify_page(ImageOps.invert(photo) if is_negative else photo, lines)

    bounds = compute_bounds(lines, rectification)
    assert np.ptp(bounds[:, 3].reshape(-1, 3), axis=1).max() < 3
    assert np.ptp(bounds[:, 0].reshape(-1, 3), axis=0).max() < 3
    assert np.searchsorted(find_column_rules(rectified, bounds)[0].positions, bounds[:3, 0]).tolist() == [
        1,
        2,
        3,
    ]
    points = lines[-1].polygon
    assert rectification.restore_points(rectification.rectify_points(points)) == pytest.approx(
        points, abs=0.1
    )


def test_a_line_is_split_in_a_gap_at_a_rule_but_a_word_over_a_rule_is_not():
    joined, overflowing = [[(90, "Kamouraska"), (260, "Farine")]], [[(140, "Chibougamau")]]
    image, lines = draw_page([joined, overflowing, *[PLAIN_ROW] * 10])
    rectified, rectification = rectify_page(image, lines)
    bounds = compute_bounds(lines, rectification)
    parts = split_lines(lines, bounds, *find_column_rules(rectified, bounds), rectification)
    assert [len(line_parts) for line_parts in parts[:3]] == [2, 1, 1]
    assert [part.baseline[0, 0] for part in parts[0]] == pytest.approx([90, 260], abs=6)


def test_a_title_above_the_frame_and_a_heading_below_the_header_leave_the_header():
    image, bounds = Image.new("L", (400, 400), 230), create_bounds([(30, 110), (150, 230), (270, 350)], 1)
    bounds = np.vstack(
        [[[30, 30, 350, 45]], bounds + np.array([0, 80, 0, 80]), [[150, 130, 230, 145], [30, 200, 99, 215]]]
    )
    for y in 60, 110:
        ImageDraw.Draw(image).line((10, y, 390, y), 40, 2)
    rules = Rules(np.array([130, 250.0]), np.tile(np.arange(400) >= 60, (2, 1)))
    structure = TableStructure(Table.padded([Cell(1, 0)], 1), np.array([0] * 5 + [1]), np.ones(6), np.ones(2))
    assignment = assign_lines(image, bounds, rules, lambda *_: structure)
    assert assignment.is_header.tolist() == [False, True, True, True, False, False]
    assert np.isnan(assignment.rows[0]) and 0 < assignment.rows[4] < assignment.rows[5]


def create_bounds(extents, row_count=10):
    return np.array(
        [[left, 25 * row, right, 25 * row + 15] for row in range(row_count) for left, right in extents], float
    )


def test_a_double_page_is_split_only_if_both_halves_have_the_same_columns():
    half, no_rules = np.array([[0, 30], [60, 190], [230, 480]]), Rules(np.zeros(0), np.zeros((0, 300), bool))
    repeated = create_bounds([*half, *half + 560])
    assert 480 < find_fold(repeated, no_rules, "auto") < 560
    assert find_fold(repeated, no_rules, "join") is None
    one_rule = Rules(np.array([520.0]), np.ones((1, 300), bool))
    assert find_fold(repeated, one_rule, "auto") is None
    assert find_fold(np.vstack([create_bounds(half, 6), create_bounds(half + 560)]), one_rule, "auto")
    different = create_bounds([*half, (560, 860), (900, 950), (990, 1040)])
    assert find_fold(different, no_rules, "auto") is None
    assert 480 < find_fold(different, no_rules, "split") < 560
    assert find_fold(create_bounds([(x, x + 90) for x in range(0, 1120, 140)]), no_rules, "auto") is None


def test_a_blank_ruled_column_is_kept_and_a_margin_and_a_double_rule_are_not():
    bounds = np.vstack([create_bounds([(110, 190), (320, 390)]), [[20, 0, 60, 15]]])
    rows = np.append(np.repeat(np.arange(10), 2), 0)
    rules = Rules(np.array([100, 200, 300, 314, 400.0]), np.ones((5, 300), bool))
    edges = select_edges(rules, np.zeros(0), bounds, rows, np.zeros(21, bool))
    assert edges.tolist() == [100, 200, 307, 400]


def test_a_rule_that_starts_below_the_header_is_no_column_edge():
    masks = np.ones((4, 300), bool)
    masks[2, :60] = False
    rules = drop_subdivisions(
        Rules(np.array([0, 100, 150, 200.0]), masks), np.array([[110, 20, 190, 35.0]]), np.array([True])
    )
    assert rules.positions.tolist() == [0, 100, 200]


def test_a_margin_that_only_one_page_has_as_a_column_is_in_no_cell():
    bounds = np.vstack([[[10, 0, 60, 15]], create_bounds([(110, 190), (220, 290)], 3)[2:]])
    rectification = Rectification(np.eye(3, 2), (300, 100), np.zeros((2, 4)))
    rows, own_edges = np.array([0, 1, 1, 2, 2]), np.array([0, 100, 200, 300.0])
    layout = TableLayout(rectification, np.arange(5), bounds, rows, np.ones(5), own_edges)
    grid = build_grid(layout, own_edges[1:])
    assert (grid.table.grid.shape, grid.cell_lines) == ((2, 2), [[1], [2], [3], [4]])


def test_a_heading_over_two_columns_spans_them():
    bounds = np.array([[10, 20, 90, 35], [140, 0, 260, 15], [110, 30, 190, 45], [210, 30, 290, 45.0]])
    assert build_header_cells(bounds, np.array([0, 100, 200, 300])) == {
        Cell(0, 0, 2): [0],
        Cell(0, 1, 1, 2): [1],
        Cell(1, 1): [2],
        Cell(1, 2): [3],
    }
