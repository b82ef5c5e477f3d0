"""A reference TEDS built on the `apted` package, and a generator of table pairs to compare it on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from apted import APTED, Config
from lxml import etree


@dataclass
class TreeNode:
    label: tuple[object, ...]
    tokens: list[str]
    children: list["TreeNode"]


class EditCosts(Config):  # type: ignore[misc]
    def rename(self, a: TreeNode, b: TreeNode) -> float:
        if a.label != b.label:
            return 1.0
        return compute_edit_distance(a.tokens, b.tokens) / max(len(a.tokens), len(b.tokens), 1)


def compute_edit_distance(a: Sequence[str], b: Sequence[str]) -> int:
    previous_row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i]
        for j, y in enumerate(b, 1):
            row.append(min(previous_row[j] + 1, row[-1] + 1, previous_row[j - 1] + (x != y)))
        previous_row = row
    return previous_row[-1]


def compute_reference_teds(predicted_html: str, reference_html: str, structure_only: bool = False) -> float:
    """Computes TEDS from its definition, using no code from `gap_jax`."""

    def tokenize(element: etree._Element) -> list[str]:
        child_tokens = [token for child in element for token in tokenize(child)]
        closing = [] if element.tag == "unk" else [f"</{element.tag}>"]
        tail = "" if element.tag == "td" else element.tail or ""
        return [f"<{element.tag}>", *(element.text or ""), *child_tokens, *closing, *tail]

    def build_tree(element: etree._Element) -> TreeNode:
        if element.tag != "td":
            return TreeNode((element.tag,), [], [build_tree(child) for child in element])
        label = ("td", int(element.get("rowspan", "1")), int(element.get("colspan", "1")))
        return TreeNode(label, [] if structure_only else tokenize(element)[1:-1], [])

    parser = etree.HTMLParser(remove_comments=True, encoding="utf-8")
    tables = [
        next(etree.fromstring(html.encode(), parser).iter("table"))
        for html in (predicted_html, reference_html)
    ]
    distance = APTED(build_tree(tables[0]), build_tree(tables[1]), EditCosts()).compute_edit_distance()
    return 1 - distance / max(1, *(len(table.findall(".//*")) for table in tables))


def generate_rows(rng: random.Random, row_count: int, column_count: int) -> list[list[str]]:
    def generate_text() -> str:
        words = " ".join(rng.choices(["mean", "dose", "of", "control", "group", "age", "total"], k=3))
        return rng.choice([f"{rng.uniform(0, 999):.2f}", f"{rng.randrange(99)} ({rng.random():.1%})", words])

    return [
        [generate_text() if row else f"<b>{generate_text()}</b>" for _ in range(column_count)]
        for row in range(row_count)
    ]


def format_html(rows: list[list[str]]) -> str:
    head, *body = ("<tr>" + "".join(f"<td>{text}</td>" for text in row) + "</tr>" for row in rows)
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def generate_table_pair(
    rng: random.Random, row_count: int, column_count: int, unrelated: bool = False
) -> tuple[str, str]:
    """Returns (predicted, reference) HTML.

    The prediction lacks one row and about 2% of the cells, and about 10% of its texts have an error. With
    `unrelated`, it is an independent table of the transposed shape.
    """
    reference = generate_rows(rng, row_count, column_count)
    if unrelated:
        return format_html(generate_rows(rng, column_count, row_count)), format_html(reference)
    predicted = [
        [text + "1" * (rng.random() < 0.1) for text in row if rng.random() > 0.02] for row in reference
    ]
    del predicted[rng.randrange(1, row_count)]
    return format_html(predicted), format_html(reference)
