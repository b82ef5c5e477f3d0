import re
import unicodedata

import pytest

from gap_jax.metrics import Remark, score_table, summarise, teds

REFERENCE = (
    '<table><thead><tr><td colspan="2"><b>Café</b></td></tr></thead>'
    "<tbody><tr><td>one two</td><td>10</td></tr><tr><td>three</td><td>20</td></tr></tbody></table>"
)
PREDICTED = REFERENCE.replace("10", "1O").replace("Café", "Cafés")
WITH_TH = PREDICTED.replace('<td colspan="2">', '<th colspan="2">').replace("</b></td>", "</b></th>")


def remove_tags(tags, html):
    return re.sub(f"</?({tags})>", "", html)


def get_metrics(score):
    return score.teds, score.teds_struct, score.position_accuracy


DIALECTS = {
    "page": f"<!DOCTYPE html><html><head><style>td {{}}</style></head><body><div>{PREDICTED}</div></html>",
    "chat reply": f"Here is the table:\n```html\n{PREDICTED}\n```",
    "upper case": re.sub("<[^>]*>", lambda tag: tag[0].upper(), PREDICTED),
    "th": WITH_TH,
    "th and no sections": remove_tags("thead|tbody", WITH_TH),
    "th inside tbody": remove_tags("thead|tbody", WITH_TH).replace("<table>", "<table><tbody>"),
    "no tbody": remove_tags("tbody", PREDICTED),
    "no end tags": re.sub("</(td|tr|thead|tbody|table)>", "", PREDICTED),
    "indented": re.sub("(<[^>]*>)", r"\r\n   \1\r\n   ", PREDICTED).replace("one two", "one\n\ttwo"),
    "no-break spaces": PREDICTED.replace("one two", "one&nbsp;two&nbsp;"),
    "line break": PREDICTED.replace("one two", "one<br/>two"),
    "word processor": PREDICTED.replace("<td>", '<td style="x"><p><span lang=en>').replace("b>", "strong>"),
    "caption": PREDICTED.replace("<table>", "<table><caption>Table 1</caption><colgroup><col></colgroup>"),
    "bad spans": PREDICTED.replace('"2"', "2.0").replace("<td>20", '<td colspan="0" rowspan="7">20'),
    "entities": PREDICTED.replace("é", "&eacute;"),
    "decomposed": unicodedata.normalize("NFD", PREDICTED),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_markup_dialect_does_not_change_the_score(dialect):
    expected = teds(PREDICTED, REFERENCE), 1, 3 / 5
    assert get_metrics(score_table(DIALECTS[dialect], REFERENCE)) == pytest.approx(expected)
    assert get_metrics(score_table(DIALECTS[dialect], PREDICTED)) == (1, 1, 1)


def test_sections_count_only_if_the_true_table_has_them():
    sectionless = remove_tags("thead|tbody", REFERENCE)
    assert score_table(PREDICTED, sectionless).teds == teds(
        remove_tags("thead|tbody", PREDICTED), sectionless
    )
    assert score_table(sectionless, REFERENCE).teds_struct < 1


def test_th_implies_no_header_if_the_reference_has_none():
    reference = remove_tags("thead|tbody", PREDICTED).replace("<table>", "<table><tbody>")
    assert score_table(DIALECTS["th and no sections"], reference).teds == 1


def test_the_text_of_th_counts_unless_the_markup_is_official():
    reference, predicted = "<table><tr><th>a</th></tr></table>", "<table><tr><th>b</th></tr></table>"
    assert score_table(predicted, reference).teds == 0.5
    assert score_table(predicted, reference, "official").teds == teds(predicted, reference) == 1


def test_plain_markup_ignores_sections_inline_tags_and_whitespace():
    assert get_metrics(
        score_table(remove_tags("thead|tbody|b", REFERENCE).replace("one two", " onetwo"), REFERENCE, "plain")
    ) == (1, 1, 1)


@pytest.mark.parametrize(
    ("predicted", "remarks"),
    [
        (PREDICTED, ()),
        (None, (Remark.MISSING,)),
        ("| a | b |", (Remark.NO_TABLE,)),
        (PREDICTED * 2, (Remark.SEVERAL_TABLES,)),
        (WITH_TH, (Remark.TIDIED,)),
        (PREDICTED.replace("20", " 20 "), (Remark.SPACES,)),
    ],
)
def test_remarks_report_each_condition(predicted, remarks):
    assert score_table(predicted, REFERENCE).remarks == remarks


def test_errors_name_the_invalid_table():
    with pytest.raises(ValueError, match="the true table: it has no cells"):
        score_table(REFERENCE, "<table></table>")
    with pytest.raises(ValueError, match="the prediction: a cell has colspan"):
        score_table("<table><td colspan=5000>", REFERENCE)
    with pytest.raises(ValueError, match="markup must be one of"):
        score_table(REFERENCE, REFERENCE, "exact")


def test_summary_detects_a_row_shift_that_barely_lowers_teds():
    rows = [f"<tr><td>a{row}<td>b{row}<td>c{row}" for row in range(40)]
    shifted = score_table("<table>" + "".join(rows[1:]), "<table>" + "".join(rows))
    summary = summarise([shifted, score_table(REFERENCE, REFERENCE), score_table(None, REFERENCE)])
    assert summary["teds"] == pytest.approx((1 - 4 / 160 + 1 + 0) / 3)
    assert summary["position_accuracy"] == 5 / 130
    assert summary["high_teds_low_position"] == 1 / 3
    assert summary["errors_by_distance"] == {"1": 117, "2": 0, "3": 0, "4": 0, "5+": 0, "not_found": 3 + 5}
    assert {size: group["position_accuracy"] for size, group in summary["by_size"].items()} == {
        "1-25": 0.5,
        "101+": 0,
    }
