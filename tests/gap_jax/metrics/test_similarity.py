import json
import random
import time
import tracemalloc

import pytest

from gap_jax.formats.collection import read_pairs, read_tables
from gap_jax.metrics import score_table, teds, tree_distance
from tests.gap_jax.metrics.reference_teds import compute_reference_teds, generate_table_pair


def assert_matches_reference(predicted, true):
    for structure_only in (False, True):
        expected = compute_reference_teds(predicted, true, structure_only)
        assert teds(predicted, true, structure_only) == pytest.approx(expected, abs=1e-9), (predicted, true)


def generate_random_markup(rng):
    """Generates arbitrarily nested tags, so that optimal edits often match nodes at different depths."""

    def generate_forest(depth):
        parts = []
        for _ in range(rng.randint(0, 3) if depth else 0):
            tag = rng.choice(["td", "td", "td", "tr", "tr", "th", "tbody", "div", "b", "sup", "unk", "table"])
            span = rng.choice(["", "", "", ' colspan="2"', ' rowspan="2"', ' colspan="1"', ' rowspan="0"'])
            before, after = ("".join(rng.choices("ab 😀", k=rng.randint(0, 3))) for _ in range(2))
            end = rng.choice([f"</{tag}>"] * 5 + ["", "<!-- -->"])
            parts.append(f"<{tag}{span}>{before}{generate_forest(depth - 1)}{end}{after}")
        return "".join(parts)

    return f"<table>{generate_forest(rng.randint(1, 4))}</table>"


def test_equals_the_official_values(shared_data):
    directory = shared_data / "tables/teds_reference"
    expected = json.loads((directory / "expected.json").read_bytes())
    pairs, _ = read_pairs(directory / "sample_gt.json", directory / "sample_pred.json")
    cases = [(pair.predicted, pair.true, expected["tables"][pair.name]) for pair in pairs]
    cases.append(
        (
            expected["notebook_example"]["pred"],
            expected["notebook_example"]["true"],
            expected["notebook_example"],
        )
    )
    assert len(cases) == 21
    for predicted, true, values in cases:
        official = pytest.approx((values["teds"], values["teds_struct"]), abs=1e-9)
        assert (teds(predicted, true), teds(predicted, true, structure_only=True)) == official
        tidy = score_table(predicted, true)
        assert (tidy.teds, tidy.teds_struct) == official


def test_equals_apted_on_malformed_markup():
    rng = random.Random(0)
    for _ in range(250):
        assert_matches_reference(generate_random_markup(rng), generate_random_markup(rng))


def test_any_markup_can_be_normalized_and_scored():
    rng = random.Random(1)
    for _ in range(200):
        html = generate_random_markup(rng).replace("<table>", "<table><td>a</td>", 1)
        score = score_table(html, html.upper())
        assert score.position_accuracy < 1 and score.teds < score.teds_struct == 1


@pytest.mark.parametrize("unrelated", [False, True])
def test_equals_apted_on_generated_tables(unrelated):
    rng = random.Random(0)
    for _ in range(8):
        assert_matches_reference(*generate_table_pair(rng, rng.randint(2, 5), rng.randint(1, 4), unrelated))


def test_equals_apted_across_blocks_of_text_distances(monkeypatch):
    monkeypatch.setattr(tree_distance, "_PAIRS_PER_BLOCK", 1)
    assert_matches_reference(*generate_table_pair(random.Random(0), 14, 4))


def test_equals_apted_on_unrelated_real_tables(shared_data):
    tables = sorted(read_tables(shared_data / "tables/wikitables/tables.jsonl").values(), key=len)[:8]
    for predicted, true in zip(tables[::2], tables[1::2], strict=True):
        assert_matches_reference(predicted, true)


def test_an_inline_tag_is_one_token_and_one_element():
    bold, plain = "<table><tr><td><b>ab</b></td></tr></table>", "<table><tr><td>ab</td></tr></table>"
    assert teds(bold, plain) == pytest.approx(1 - (2 / 4) / 3)
    assert teds(bold, plain, structure_only=True) == 1


@pytest.mark.parametrize("empty_html", ["", " ", "<!-- -->", "No table found.", "<table></table>"])
def test_no_table_scores_zero(empty_html):
    assert teds(empty_html, "<table><tr><td>a</td></tr></table>") == 0


def test_a_thousand_cells_take_under_two_seconds():
    true = "<table>" + "".join("<tr>" + f"<td>{row:04}</td>" * 10 for row in range(100))
    start = time.process_time()
    value = teds(true.replace("0050", "005x"), true)
    assert time.process_time() - start < 2
    assert value == pytest.approx(1 - (10 / 4) / 1100)


def test_memory_does_not_grow_with_the_product_of_the_sizes():
    pair = generate_table_pair(random.Random(0), 300, 10)
    tracemalloc.start()
    teds(*pair)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3300 * 3300 * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<div>" * 20, "nest more than 16 deep"),
        ("<tr>" * 100_001, "tags; the limit is 200,000"),
        ("<td>" + "a" * 1_000_001, "limit is 1,000,000"),
    ],
    ids=["depth", "work", "text"],
)
def test_oversized_tables_are_rejected(content, message):
    with pytest.raises(ValueError, match=message):
        teds(f"<table>{content}", "<table><td>a")
