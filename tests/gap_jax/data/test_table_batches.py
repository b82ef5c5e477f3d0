"""Tests augmented batches against simple per-table reference checks."""

from dataclasses import fields, replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from gap_jax import Boxes, from_html
from gap_jax.data.augment import AugmentConfig, augment_batch
from gap_jax.data.batches import create_training_batch, create_word_batch
from gap_jax.data.image_transform import ImageTransform, transform_images
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.records import decode_sample, encode_sample
from gap_jax.data.render import RenderConfig, render_table
from gap_jax.data.sample_batch import concatenate_samples
from gap_jax.data.samples import WORDS, create_sample
from gap_jax.data.sharded_rng import ShardedRng
from gap_jax.model import grammar
from gap_jax.model.geometry import Inputs
from gap_jax.preprocessing import BucketShape, pad_to_bucket

SHAPES = BucketShape(40, 40, 96, 256), BucketShape(96, 96, 256, 320)
LARGE_SHAPE = BucketShape(400, 1000, 512, 512)
NO_CHANGE = AugmentConfig(**{field.name: 0 for field in fields(AugmentConfig)})
GRID_HTML = f"<table>{'<tr><td>a<td>b<td>c<td>d' * 4}</table>"
SPANNING_HTML = (
    "<table><thead><tr><td>a<td colspan=2>b<td>c</thead><tr><td colspan=4>d"
    "<tr><td rowspan=2>e<td>f<td>g<td>h<tr><td>i<td>j<td>k<tr><td>l<td>m<td>n<td>o</table>"
)


@pytest.fixture(scope="module")
def tables():
    return [render_table(RenderConfig(max_words=150), seed) for seed in range(40)]


@pytest.fixture(scope="module")
def samples(tables):
    """Decoded records are read-only, so any in-place modification by augmentation raises an error."""
    return [decode_sample(encode_sample(create_sample(table, (4, 8)))) for table in tables]


def draw_batch(samples, shape, config, seed=0):
    return create_training_batch(samples, shape, config, create_rng(len(samples), seed))


def create_rng(table_count, seed=0):
    return ShardedRng([np.random.default_rng(seed)], table_count)


def create_block_sample(html):
    """Draws each text as a block of a unique gray level, with its cell index plus 1 as its first feature."""
    table, image = from_html(html), Image.new("L", (400, 200), 255)
    nonempty_cells = np.array([index for index, cell in enumerate(table.cells) if cell.text])
    corners = table.positions[nonempty_cells, ::-1] * [[60, 20]] + 10
    bounds = np.hstack([corners, corners + np.array([[30, 10]])])
    for index, box in zip(nonempty_cells.tolist(), bounds.tolist(), strict=True):
        ImageDraw.Draw(image).rectangle(box, 12 * index)
    boxes = Boxes(bounds, tuple(table.cells[index].text for index in nonempty_cells))
    sample = create_sample(
        LabelledTable("", "", image, boxes, nonempty_cells, table, (0, 0, 400, 200)), (8, 8)
    )
    sample.scaled_table.text_features[:, 0] = sample.cell_indices + 1
    return sample


def test_a_record_round_trips(tables, samples):
    np.testing.assert_equal(samples[0], create_sample(tables[0], (4, 8)))


def test_small_table_has_expected_labels():
    html = "<table><thead><tr><td>a<td colspan=2>b</thead><tr><td>c<td>d<td>e<tr><td><td><td></table>"
    (tags,), (pointers,), (slots,), _ = create_word_batch([create_block_sample(html)], SHAPES[0]).labels
    assert "".join("CLUXHB."[tag] for tag in tags[:13]) == "HCCLBCCCBCCC."
    assert pointers[:6].tolist() == [1, 2, 5, 6, 7, -1]
    assert slots[:5].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2]]


def test_word_batch_matches_inference_inputs_and_reference_labels(tables, samples):
    inputs, labels = create_word_batch(samples, LARGE_SHAPE)
    for index, (labeled, sample) in enumerate(zip(tables, samples, strict=True)):
        word_mask = sample.granularity == WORDS
        scaled_table = sample.scaled_table._replace(
            bounds=sample.scaled_table.bounds[word_mask],
            text_features=sample.scaled_table.text_features[word_mask],
        )
        expected, order = pad_to_bucket(scaled_table, LARGE_SHAPE)
        np.testing.assert_equal(Inputs(*(array[index] for array in inputs)), expected)
        table = grammar.build_table(labels.tags[index], *labels.size[index])
        assert [cell[:4] for cell in table.cells] == [cell[:4] for cell in labeled.table.cells]
        assert table.header_rows == labeled.table.header_rows
        cell_tags = np.append(np.flatnonzero(labels.tags[index] == grammar.C), -1)
        expected_pointers = cell_tags[labeled.in_phrases().cell_of[order]]
        np.testing.assert_array_equal(labels.pointers[index, : len(order)], expected_pointers)


def test_large_table_is_truncated_without_splitting_cells():
    sample = create_block_sample(SPANNING_HTML)
    sizes = [
        create_word_batch([sample], BucketShape(boxes, 40, 96, 256)).labels.size[0, 0]
        for boxes in (2, 10, 11, 15)
    ]
    assert sizes == [1, 2, 4, 5]
    with pytest.raises(ValueError, match=r"4 columns, and its entry of data\.shapes has only 4 tags"):
        create_word_batch([sample], BucketShape(40, 4, 96, 256))


@pytest.mark.parametrize("html", [GRID_HTML, SPANNING_HTML])
def test_the_image_and_the_labels_move_with_the_boxes(html):
    sample, original = create_block_sample(html), from_html(html)
    config = replace(NO_CHANGE, reorder=0.7, respace=0.7, zoom=0.7)
    inputs, labels, transform = draw_batch([sample] * 100, SHAPES[1], config)
    inputs = transform_images(inputs, transform._replace(contrast=np.ones(100, np.float32)))
    x, y = ((sample.scaled_table.bounds[:, :2] + sample.scaled_table.bounds[:, 2:]) / 2).astype(int).T
    expected_grays = dict(
        zip(sample.cell_indices.tolist(), sample.scaled_table.image[y, x].tolist(), strict=True)
    )
    for image, image_scale, bounds, text_features, _, tags, pointers, _, size in zip(
        *map(np.asarray, inputs), *labels, strict=True
    ):
        table = grammar.build_table(tags, *size)
        for box in np.flatnonzero(text_features[:, 0]):
            source_index = int(text_features[box, 0]) - 1
            x, y = ((bounds[box, :2] + bounds[box, 2:]) / 2 * image_scale).astype(int)
            assert abs(int(image[y, x]) - expected_grays[source_index]) <= 2
            cell, source = (
                table.cells[(tags[: pointers[box]] == grammar.C).sum()],
                original.cells[source_index],
            )
            assert cell.row_span == source.row_span
            assert cell.column_span == (table.columns if source.column_span == 4 else source.column_span)
            assert (cell.row < table.header_rows) == (source.row < original.header_rows)
    assert (labels.size.min(axis=0) < original.grid.shape).all()
    assert (labels.size.max(axis=0) > original.grid.shape).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_augmented_tables_are_valid_and_boxes_stay_in_their_cells(samples, shape):
    is_correct = []
    for tags, pointers, slots, size in zip(
        *draw_batch(samples * 8, shape, AugmentConfig()).labels, strict=True
    ):
        table, in_table_mask = grammar.build_table(tags, *size), pointers >= 0
        assert in_table_mask.any() and (tags[pointers[in_table_mask]] == grammar.C).all()
        is_correct += list(
            table.grid[*slots[in_table_mask].T] == np.cumsum(tags == grammar.C)[pointers[in_table_mask]] - 1
        )
    assert np.mean(is_correct) > 0.97


def test_a_table_of_one_cell_can_be_augmented():
    config = AugmentConfig(**{field.name: 0.5 for field in fields(AugmentConfig)})
    labels = draw_batch([create_block_sample("<table><tr><td>a</table>")] * 20, SHAPES[0], config).labels
    assert (labels.size == 1).all() and (labels.pointers[:, 0] == 1).all()


def test_captions_and_lines_are_drawn_only_when_configured(samples):
    def draw_cell_indices(**changes):
        config = replace(NO_CHANGE, **changes)
        return augment_batch(concatenate_samples(samples), LARGE_SHAPE, config, create_rng(40))[
            0
        ].boxes.cell_index

    assert len(draw_cell_indices(lines=1)) < len(draw_cell_indices()) and len(
        draw_cell_indices(cells=1)
    ) < len(draw_cell_indices(lines=1))
    assert len(draw_cell_indices(lines=1)) < len(draw_cell_indices(mixed=1)) < len(draw_cell_indices())
    assert (draw_cell_indices().min(), draw_cell_indices(captions=1).min()) == (0, -1)


@pytest.mark.parametrize(
    "name",
    ["respace", "blank", "few_rows", "shorten", "zoom", "resize", "tight", "jitter", "no_text", "no_picture"],
)
def test_each_augmentation_is_applied_at_its_configured_rate(name):
    original = concatenate_samples(
        [create_block_sample(f"<table>{'<tr><td>a<td>b<td>c<td>d' * 5}</table>")] * 600
    )
    batch, transform = augment_batch(
        original, LARGE_SHAPE, replace(NO_CHANGE, **{name: 0.4}), create_rng(600)
    )
    expected_bounds = original.boxes.bounds[:20]
    is_changed = []
    for index in range(600):
        box_mask = batch.boxes.table_index == index
        is_changed.append(
            not np.array_equal(batch.boxes.bounds[box_mask], expected_bounds)
            or not batch.boxes.text_features[box_mask].any()
            or transform.contrast[index] == 0
            or (transform.scale[index] != 1).any()
        )
    # Respace is drawn for two axes; blank may select no cell.
    expected_rate = {"respace": 1 - 0.6**2, "blank": 0.4 * 0.85}.get(name, 0.4)
    assert np.mean(is_changed) == pytest.approx(expected_rate, abs=0.07)


def test_only_the_last_word_of_a_line_is_shortened(samples):
    before, after = (
        augment_batch(
            concatenate_samples(samples), LARGE_SHAPE, replace(NO_CHANGE, shorten=p), create_rng(40)
        )[0].boxes
        for p in (0, 1)
    )
    x0, y0, x1, y1 = before.bounds.T
    shortened = np.flatnonzero(after.bounds[:, 2] < x1)
    assert len(shortened) > 100
    for box in shortened:
        same_line = (before.cell_index == before.cell_index[box]) & (
            np.abs(y0 + y1 - y0[box] - y1[box]) < y1[box] - y0[box]
        )
        assert x0[same_line].max() == x0[box]


@pytest.mark.parametrize("size", [(60, 40), (45, 28), (75, 50), (50, 48)])
def test_the_image_transform_matches_pillow(size):
    image = np.random.default_rng(0).integers(-100, 100, (40, 60)).astype(np.int8)
    inputs = Inputs(np.pad(image, ((0, 24), (0, 20)))[None], np.float32([[4, 8]]), None, None, None)
    scale = np.float32([size]) / np.float32([[60, 40]])
    actual = transform_images(inputs, ImageTransform(scale, np.float32([0.5])))
    resized = Image.fromarray(image.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    actual_image, (width, height) = np.asarray(actual.image[0]), size
    np.testing.assert_allclose(
        actual_image[1 : height - 1, 1 : width - 1], np.asarray(resized)[1:-1, 1:-1] / 2, atol=1.1
    )
    assert not actual_image[height + 1 :].any() and not actual_image[:, width + 1 :].any()
    np.testing.assert_allclose(actual.image_scale, inputs.image_scale * scale)
