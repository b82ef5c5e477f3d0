"""Tree-edit-distance-based similarity (TEDS; Zhong, ShafieiBavani and Jimeno Yepes, 2020)."""

from collections.abc import Iterator
from typing import NamedTuple

from gap_jax.formats.markup import Element, ParsedCell, Section, find_tables, parse_span
from gap_jax.metrics.tree_distance import Node, compute_tree_distance


def teds(predicted_html: str, true_html: str, structure_only: bool = False) -> float:
    """Computes the official TEDS of two HTML tables.

    The markup is compared without normalization, by PubTabNet's rules. In particular, only `td` is a cell:
    the text of a `th` is ignored, and a missing `tbody` is an error. `score_table` normalizes such
    differences. Unlike in the official script, `<table>` needs no enclosing `<html>` and `<body>`.

    Args:
        predicted_html: the prediction.
        true_html: the reference.
        structure_only: whether to ignore cell contents, which gives TEDS-Struct.

    Returns:
        1 for equal tables, and 0 if either string contains no table.

    Raises:
        ValueError: if a table exceeds a size or nesting limit.
    """
    predicted, true = find_tables(predicted_html), find_tables(true_html)
    if not predicted or not true:
        return 0.0
    return compute_similarity(build_source_tree(predicted[0]), build_source_tree(true[0]), structure_only)


class Tree(NamedTuple):
    """A table's TEDS tree. `element_count` counts all descendants of `<table>`, including inline elements."""

    root: Node
    element_count: int


def compute_similarity(predicted: Tree, true: Tree, structure_only: bool) -> float:
    """Returns 1 minus the tree edit distance divided by the larger element count."""
    roots = [_strip_content(tree.root) if structure_only else tree.root for tree in (predicted, true)]
    return 1 - compute_tree_distance(*roots) / max(predicted.element_count, true.element_count, 1)


def build_source_tree(table: Element) -> Tree:
    """Builds the tree of the markup without normalization."""

    def build_node(element: Element) -> Node:
        if element.tag != "td":
            return Node(element.tag, "", [build_node(child) for child in element])
        label = parse_span(element, "rowspan"), parse_span(element, "colspan")
        return Node(label, tuple(_iterate_tokens(element)) if len(element) else element.text or "")

    return Tree(build_node(table), sum(1 for _ in table.iterdescendants()))


def build_normalized_tree(sections: list[Section], with_sections: bool) -> Tree:
    """Builds the tree of a parsed table in PubTabNet's markup."""

    def build_leaf(cell: ParsedCell) -> Node:
        return Node((cell.row_span, cell.column_span), cell.content)

    children = [
        Node(section.tag, "", [Node("tr", "", [build_leaf(cell) for cell in row]) for row in section.rows])
        for section in sections
    ]
    if not with_sections:
        children = [row for section in children for row in section.children]
    root = Node("table", "", children)
    return Tree(root, _count_elements(root) - 1)


def _count_elements(node: Node) -> int:
    inline_count = (
        sum(token.startswith("</") for token in node.content) if isinstance(node.content, tuple) else 0
    )
    return 1 + inline_count + sum(map(_count_elements, node.children))


def _iterate_tokens(parent: Element) -> Iterator[str]:
    """Yields characters and tags. The official rules leave `<unk>` open and drop text after a nested cell."""
    yield from parent.text or ""
    for element in parent:
        yield f"<{element.tag}>"
        yield from _iterate_tokens(element)
        if element.tag != "unk":
            yield f"</{element.tag}>"
        if element.tag != "td":
            yield from element.tail or ""


def _strip_content(node: Node) -> Node:
    return Node(node.label, "", [_strip_content(child) for child in node.children])
