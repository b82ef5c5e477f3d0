from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gap_jax.data.render import RenderConfig, render_table
from gap_jax.formats.otsl import from_otsl
from gap_jax.model import grammar


def compute_reference_tags(grid, header_rows):
    """Encodes a `grid` that has the same index in all slots of a cell."""
    tags = np.zeros((len(grid), grid.shape[1] + 1), np.int32)
    tags[:, 0] = np.where(np.arange(len(grid)) < header_rows, grammar.HEAD, grammar.BODY)
    tags[:, 2:] += grammar.L * (grid[:, 1:] == grid[:, :-1])
    tags[1:, 1:] += grammar.U * (grid[1:] == grid[:-1])
    return tags.ravel()


@jax.jit
def is_allowed_by_grammar(tags, size):
    positions = jnp.arange(len(tags))
    return grammar.compute_allowed_mask(grammar.gather_context(tags, positions, size), positions, size)[
        positions, tags
    ].all()


def is_valid_table(tag_rows):
    is_header = [row_tags[0] == grammar.HEAD for row_tags in tag_rows]
    tags = ["HEAD"] * any(is_header)
    for row, row_tags in enumerate(tag_rows):
        tags += [*("CLUX"[tag] for tag in row_tags[1:]), "NL", *["BODY"] * (row + 1 == sum(is_header))]
    try:
        from_otsl(tags)
    except (ValueError, IndexError):
        return False
    return is_header == sorted(is_header, reverse=True)


@pytest.mark.parametrize(("row_count", "column_count"), [(2, 3), (3, 2)])
def test_the_grammar_allows_exactly_the_sequences_that_are_tables(row_count, column_count):
    row_tags = list(product((grammar.HEAD, grammar.BODY), *[range(4)] * column_count))
    candidates = np.array(list(product(row_tags, repeat=row_count)))
    tags = np.pad(candidates.reshape(len(candidates), -1), ((0, 0), (0, 1)), constant_values=grammar.END)
    allowed = jax.vmap(is_allowed_by_grammar, (0, None))(tags, np.array([row_count, column_count]))
    assert allowed.tolist() == [is_valid_table(tag_rows) for tag_rows in candidates.tolist()]


def test_tables_and_spans_round_trip_through_tags():
    config, compute_spans, spanning_counts = (
        RenderConfig(max_rows=8, max_columns=6),
        jax.jit(grammar.compute_spans),
        0,
    )
    for table in (render_table(config, seed).table for seed in range(40)):
        tags = compute_reference_tags(table.grid, table.header_rows)
        tags = np.pad(tags, (0, 64 - len(tags)), constant_values=grammar.END)
        size = np.array(table.grid.shape)
        decoded = grammar.build_table(tags, *size)
        assert is_allowed_by_grammar(tags, size)
        assert (decoded.grid.tolist(), decoded.header_rows) == (table.grid.tolist(), table.header_rows)
        np.testing.assert_array_equal(np.asarray(compute_spans(tags, size))[tags == grammar.C], table.spans)
        spanning_counts += (table.spans > 1).any(axis=0)
    assert spanning_counts.all()


def test_the_last_chance_to_start_a_cell_in_a_row_is_detected():
    head, c, left, up = grammar.HEAD, grammar.C, grammar.L, grammar.U
    tags = jnp.array([head, c, c, left, head, up, c, c, head, c, up, up])
    must_start = grammar.must_start_cell(tags, jnp.array([5, 6, 7, 10, 11]), jnp.array([3, 3]))
    assert must_start.tolist() == [False, True, False, False, False]
