"""The exact edit distance between two ordered trees, in NumPy.

Inserting or deleting a node costs 1. Substitution costs 1 if the labels differ, and otherwise the Levenshtein
distance of the contents divided by the longer content's length.

This is Zhang and Shasha's recurrence, reformulated to maximize gain instead of minimizing cost. A matched
pair saves a deletion and an insertion, so its gain is 2 minus the substitution cost, and the distance is the
node count minus the maximum total gain. For two forests in postorder, whose last nodes are i and j::

    F[i, j] = max(F[i - 1, j], F[i, j - 1], F[i - size(i), j - size(j)] + T[i, j])
    T[i, j] = gain(i, j) + F[children of i, children of j]

A row of F is then a cumulative maximum. The forests under all inner nodes of the second tree are concatenated
into one row, and the first tree is traversed once, with one row per ancestor of the current node. Each node
therefore takes a few array operations, and no array grows with the product of the two trees' sizes.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

MAX_DEPTH = 16
MAX_WORK = 200_000  # time grows with the product of the two trees' sums of subtree sizes
MAX_TOKENS = 1_000_000

# Gains are fixed-point with precision 1e-12: NumPy's cumulative maximum is much faster on integers.
_FIXED_POINT_SCALE = 2**40
_PAIRS_PER_BLOCK = 2**20

type Gains = NDArray[np.int64]


class Node(NamedTuple):
    label: Hashable
    content: Sequence[str] = ""
    children: Sequence["Node"] = ()


def compute_tree_distance(a: Node, b: Node) -> float:
    """Returns the minimum edit cost between two trees, whose roots must have equal labels and contents."""
    if a == b:
        return 0.0
    (row_nodes, _), (column_nodes, sizes) = sorted(
        (_traverse_postorder(a), _traverse_postorder(b)), key=lambda tree: len(tree[0])
    )
    forests = _Forests.from_subtree_sizes(np.array(sizes))
    gains = _iterate_pair_gains(row_nodes, column_nodes)

    def advance_rows(parent: Node, rows: Gains) -> Gains:
        """Appends a row for the forest under `parent`, and advances all rows past that forest."""
        rows = np.concatenate([rows, forests.initial_row[None]])
        for node in parent.children:
            if node.children:
                updated_rows = advance_rows(node, rows)
                gain, updated_rows = (
                    next(gains) + forests.get_forest_gains(updated_rows[-1]),
                    updated_rows[:-1],
                )
            else:
                gain, updated_rows = next(gains), rows
            gain[-1] = 0  # for the columns of the empty forests
            rows = rows.take(forests.previous_column, axis=1)
            rows += gain.take(forests.node)
            np.maximum(rows, updated_rows, out=rows)
            np.fmax.accumulate(rows, axis=1, out=rows)
        return rows

    # An optimal matching pairs the roots, because they are equal and are ancestors of all nodes.
    (row,) = advance_rows(row_nodes[-1], np.empty((0, len(forests.initial_row)), np.int64))
    return (
        (len(row_nodes) + len(column_nodes) - 2) * _FIXED_POINT_SCALE - int(forests.get_forest_gains(row)[-1])
    ) / _FIXED_POINT_SCALE


class _Forests(NamedTuple):
    """The columns of a row: for each inner node, one for the empty forest and one for each descendant."""

    node: NDArray[
        np.intp
    ]  # each column's node; -1, the root, is no node's descendant and marks an empty forest
    previous_column: NDArray[np.intp]  # the column just before that node's subtree
    initial_row: Gains  # the initial row; each forest's offset exceeds the previous forest's maximum
    last_column: NDArray[np.intp]  # of each node's forest; for a leaf, that of an empty forest

    @classmethod
    def from_subtree_sizes(cls, sizes: NDArray[np.intp]) -> "_Forests":
        (inner_nodes,) = np.nonzero(sizes > 1)
        widths = sizes[inner_nodes]
        ends = np.cumsum(widths)
        columns = np.arange(ends[-1])
        first_columns = np.repeat(ends - widths, widths)
        is_empty = columns == first_columns
        node = np.where(is_empty, -1, columns + np.repeat(inner_nodes - ends, widths))
        last_column = np.zeros_like(sizes)
        last_column[inner_nodes] = ends - 1
        return cls(
            node,
            np.where(is_empty, columns, columns - sizes[node]),
            first_columns * (2 * _FIXED_POINT_SCALE),
            last_column,
        )

    def get_forest_gains(self, row: Gains) -> Gains:
        """Returns the gain of `row` against the complete forest under each node."""
        return (row - self.initial_row).take(self.last_column)


def _traverse_postorder(root: Node) -> tuple[list[Node], list[int]]:
    """Returns a tree's nodes in postorder, and the sizes of their subtrees."""
    nodes: list[Node] = []
    sizes: list[int] = []

    def visit_node(node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"tags outside the cells nest more than {MAX_DEPTH} deep")
        first_index = len(nodes)
        for child in node.children:
            visit_node(child, depth + 1)
        nodes.append(node)
        sizes.append(len(nodes) - first_index)

    visit_node(root, 0)
    if sum(sizes) > MAX_WORK:
        raise ValueError(f"the table's subtree sizes sum to {sum(sizes):,} tags; the limit is {MAX_WORK:,}")
    if (token_count := sum(len(node.content) for node in nodes)) > MAX_TOKENS:
        raise ValueError(f"the cells contain {token_count:,} characters; the limit is {MAX_TOKENS:,}")
    return nodes, sizes


def _iterate_pair_gains(nodes: list[Node], other_nodes: list[Node]) -> Iterator[Gains]:
    """Yields, for each of `nodes`, the gain of matching it with each of `other_nodes`."""
    label_ids: dict[Hashable, int] = {}
    labels, other_labels = (
        np.array([label_ids.setdefault(node.label, len(label_ids)) for node in tree])
        for tree in (nodes, other_nodes)
    )
    contents, other_contents = ([node.content for node in tree] for tree in (nodes, other_nodes))
    block_size = max(_PAIRS_PER_BLOCK // len(other_nodes), 64)
    for start in range(0, len(nodes), block_size):
        block = slice(start, start + block_size)
        has_same_label = labels[block, None] == other_labels
        if any(contents[block]) or any(other_contents):
            similarity = cdist(
                contents[block], other_contents, scorer=Levenshtein.normalized_similarity, dtype=np.float64
            )
            yield from ((similarity * has_same_label + 1) * _FIXED_POINT_SCALE).astype(np.int64)
        else:
            yield from np.where(has_same_label, 2 * _FIXED_POINT_SCALE, _FIXED_POINT_SCALE)
