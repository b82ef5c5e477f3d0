"""Tests the geometry without a network: the targets stand in for a perfect prediction."""

import json

import numpy as np
import pytest
from scipy.special import logit

from ngi_jax.detection import maps
from ngi_jax.detection.decoding import decode_lines
from ngi_jax.detection.line import DetectedLine
from ngi_jax.detection.metrics import count_matches, match_lines, summarize_counts
from ngi_jax.detection.ordering import sort_lines
from ngi_jax.detection.tiling import predict_in_tiles
from ngi_jax.detection.training import gnhk
from ngi_jax.detection.training.targets import build_targets, compute_contours

CELL_SIZE = 4


def create_line(left, right, y, degrees=0):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    points = np.array([[left, y], [right, y], [left, y - 18], [right, y - 18], [right, y + 8], [left, y + 8]])
    points = (points - 300) @ [[cosine, -sine], [sine, cosine]] + 300
    return DetectedLine(points[:2], points[2:])


def create_column(left, right, top, line_count):
    return [(left, right, top + 30 * index) for index in range(line_count)]


def predict_perfectly(lines):
    outputs = build_targets(compute_contours(lines), (600, 600), CELL_SIZE)
    outputs[..., [maps.CORE, maps.END]] = logit(outputs[..., [maps.CORE, maps.END]].clip(0.01, 0.99))
    return outputs


@pytest.mark.parametrize("degrees", [0, 7, 45, 90, 180, 270])
def test_decoding_inverts_the_targets_even_where_two_cells_touch(degrees):
    rows = [(150, 300, 200), (300, 450, 200), (150, 450, 224), (150, 170, 300)]
    expected = [create_line(*row, degrees) for row in rows]
    actual = sort_lines(decode_lines(predict_perfectly(expected), CELL_SIZE))
    np.testing.assert_allclose(
        [line.baseline[[0, -1]] for line in actual], [line.baseline for line in expected], atol=5
    )
    assert match_lines(*([line.polygon for line in lines] for lines in (expected, actual))).tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_a_gap_in_a_core_does_not_split_the_line():
    outputs = predict_perfectly([create_line(100, 500, 200)])
    outputs[:, 70:74, maps.CORE] = -5
    assert len(decode_lines(outputs, CELL_SIZE)) == 1


def test_a_bridge_between_two_cores_does_not_merge_the_lines():
    outputs = predict_perfectly([create_line(100, 500, 200), create_line(100, 500, 220)])
    outputs[49:54, 70:73, maps.CORE] = 5
    assert len(decode_lines(outputs, CELL_SIZE)) == 2


LAYOUTS = {
    "double page": create_column(0, 280, 60, 8) + create_column(320, 600, 30, 8),
    "heading, columns and footer": [
        (0, 600, 0),
        *create_column(0, 280, 30, 5),
        *create_column(320, 600, 30, 5),
        (0, 600, 180),
    ],
    "letter": [(400, 600, 0), (0, 150, 60), *create_column(0, 600, 90, 4), (0, 100, 210), (400, 600, 270)],
    "margin": create_column(0, 110, 90, 3) + create_column(100, 600, 0, 9),
    "split line": [(0, 600, 0), (0, 250, 32), (300, 600, 28), (0, 600, 60)],
}


@pytest.mark.parametrize("degrees", [0, -8, 90, 180])
@pytest.mark.parametrize("name", LAYOUTS)
def test_lines_are_sorted_into_reading_order(name, degrees):
    expected = [create_line(*row, degrees) for row in LAYOUTS[name]]
    actual = sort_lines([expected[index] for index in np.random.default_rng(0).permutation(len(expected))])
    np.testing.assert_array_equal([line.baseline for line in actual], [line.baseline for line in expected])
    assert actual[0].region == 0 and set(np.diff([line.region for line in actual])) - {0} == {1}


@pytest.mark.parametrize("shape", [(1, 1), (100, 3000), (1024, 768), (1501, 1203)])
def test_tiles_are_assembled_into_the_maps_of_the_whole_image(shape):
    def predict(tile):
        return tile[::CELL_SIZE, ::CELL_SIZE, None].repeat(maps.CHANNEL_COUNT, axis=2)

    pixels = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(predict_in_tiles(predict, pixels, CELL_SIZE), predict(pixels))


def test_scores_count_a_missed_line_a_duplicate_and_a_swap():
    first, second, third, missed = (create_line(0, 200, y).polygon for y in (0, 30, 60, 90))
    scores = summarize_counts(
        [count_matches([first, second, third, missed], [second, first, third, third, third])]
    )
    assert (scores["recall"], scores["precision"], scores["order"]) == (0.75, 0.6, 0.5)
    assert summarize_counts([count_matches([first], [])])["error"] == 1


def test_gnhk_words_are_joined_by_line_and_split_at_a_wide_gap():
    def create_word(left):
        corners = {
            "x0": left,
            "x1": left + 50,
            "x2": left + 50,
            "x3": left,
            "y0": 0,
            "y1": 0,
            "y2": 20,
            "y3": 20,
        }
        return {"text": "the", "line_idx": 0, "polygon": corners}

    lines = gnhk.parse_lines(json.dumps([create_word(left) for left in (60, 0, 400)]).encode())
    np.testing.assert_allclose(
        [line.baseline[[0, -1]] for line in lines], [[[0, 18], [110, 18]], [[400, 18], [450, 18]]], atol=1e-6
    )
    with pytest.raises(ValueError, match="GNHK words"):
        gnhk.parse_lines(b'[{"text": "the"}]')


def test_a_faint_mark_is_found_only_on_request_and_not_inside_a_line():
    line = create_line(100, 400, 200)
    outputs = predict_perfectly([line])
    faint = predict_perfectly([create_line(450, 470, 200), create_line(200, 220, 188)])
    faint[..., maps.CORE] = faint[..., maps.CORE].clip(max=logit(0.6))
    is_mark = faint[..., maps.CORE] > np.maximum(outputs[..., maps.CORE], -1)
    outputs[is_mark] = faint[is_mark]
    assert len(decode_lines(outputs, CELL_SIZE)) == 1
    lefts = [found.baseline[0, 0] for found in decode_lines(outputs, CELL_SIZE, include_marks=True)]
    assert lefts == pytest.approx([100, 450], abs=6)
