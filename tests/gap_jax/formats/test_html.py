import pytest

from gap_jax import Cell, Table, from_html, to_html


def format_grid(html):
    """Returns the text of each slot, with "/" between rows and "." for an empty cell."""
    table = from_html(html)
    return " / ".join(" ".join(table.cells[index].text or "." for index in row) for row in table.grid)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("<tr><td>a<td>b<td>c<tr><td>d", "a b c / d . ."),
        ("<td>a<td>b<tr><td>c<td>d", "a b / c d"),
        ("<tr><td><sup>a<td>b<tr><td>c<td>d", "a b / c d"),
        ("<caption>x</caption><colgroup><col></colgroup><form><tr><td>a</td></tr></form>", "a"),
        ("<tfoot><tr><td>b</tfoot><tbody><tr><td>a</tbody>", "a / b"),
        ("<tr><td>a<table><tr><td>b<td>c</table></td><td>d", "a b c d"),
        ("<tr><td>a</tr><tr></tr><tr><td>b</tr><tr></tr>", "a / . / b"),
        ("<tr><td rowspan=9>a<td>b<tr><td>c", "a b / a c"),
        ("<tr><td rowspan=0>a<td>b<tr><td>c", "a b / a c"),
        ("<thead><tr><td rowspan=2>a<td>b</thead><tr><td>c<td>d", "a b / c d"),
        ("<tr><td colspan=999>a<tr><td>b<td>c", "a a / b c"),
        ("<tr><td>a<td rowspan=2>b<tr><td colspan=2>c", "a b / c b"),
        ("<tr><td colspan=' 2px'>a<td colspan=x>b<td colspan=0>c<td colspan=-2 rowspan=''>d", "a a b c d"),
        ("<tr><td>a<!-- x --><script>y</script><b>b</b><br>c&nbsp;\n d", "ab c d"),
    ],
)
def test_parses_malformed_markup(rows, expected):
    assert format_grid(f"<table>{rows}</table>") == expected


@pytest.mark.parametrize(
    ("rows", "header_rows"),
    [
        ("<tr><th>a<th>b<tr><th>c<td>d", 1),
        ("<tr><td><th>b<tr><th>c<th>d<tr><td>e<td>f", 2),
        ("<tr><th rowspan=2>a<th>b<tr><td>c", 0),
        ("<tr><td><td><tr><td>a<td>b", 0),
        ("<thead><tr><td>a</thead><tr><th>b", 1),
        ("<tr><td>a<tr><th>b", 0),
    ],
)
def test_finds_the_header(rows, header_rows):
    assert from_html(f"<table>{rows}</table>").header_rows == header_rows


@pytest.mark.parametrize(
    "row",
    [
        "<tr><td><font>a<td><font>b",
        "<TR><TH><B><I>a<TD align=left><SPAN>b",
        "<tr><font size=2><td>a</td><td><b>b",
        "<tr><td><u>a<td><table><tr><td><i>b</table>",
    ],
)
def test_unclosed_inline_tags_end_with_their_cell(row):
    assert format_grid(f"<table>{row * 300}</table>") == " / ".join(["a b"] * 300)


def test_cell_text_is_escaped():
    html = to_html(Table((Cell(0, 0, text="<script>a & b</script>\nc"),)))
    assert (
        html == "<table><tbody><tr><td>&lt;script&gt;a &amp; b&lt;/script&gt;<br>c</td></tr></tbody></table>"
    )


def test_declared_encoding_is_ignored_for_decoded_text():
    assert (
        format_grid('<?xml version="1.0" encoding="latin-1"?><meta charset="cp1252"><table><td>é±</table>')
        == "é±"
    )


@pytest.mark.parametrize(
    ("html", "message"),
    [
        ("<p>nothing", "no <table>"),
        ("<table><td colspan=1000000000>", "limit is 1,000"),
        ("<table><td rowspan=" + "9" * 5000 + ">", "limit is 65,534"),
        ("<table>" + "<td>" * 20_001, "limit is 20,000"),
        ("<table>" + "<tr>" * 200_001, "limit is 200,000"),
        ("<table>" + "<td colspan=1000>" * 500, "limit is 200,000 slots"),
        ("<table>" + "<td>" * 200 + "<tr><td>" * 200, "padding the short rows"),
        ("<table><td>" + "<b>" * 300, "cannot be parsed completely"),
        (" " * 10_000_001, "limit is 10,000,000"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_or_oversized_html_is_rejected(html, message):
    with pytest.raises(ValueError, match=message):
        from_html(html)
