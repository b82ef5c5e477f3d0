"""Parses possibly malformed HTML into the rows and cells that a browser would display."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from gap_jax.table import check_table_size

Element = etree._Element
Content = str | tuple[str, ...]
"""A cell's tokens: its characters and, if it has any, its inline tags such as `<b>` and `</b>`."""

MAX_HTML_LENGTH = 10_000_000
MAX_TAGS = 200_000
MAX_SPANS = {"rowspan": 65_534, "colspan": 1_000}  # the limits of the HTML standard

_SECTION_TAGS = {"thead", "tbody", "tfoot"}
_CELL_TAGS = {"td", "th"}
_HIDDEN_TAGS = {"script", "style", "template"}
_LINE_BREAK_TAGS = {
    "br",
    "p",
    "div",
    "li",
    "hr",
    "table",
    "tr",
    "td",
    "th",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
}
_STYLE_TAGS = {tag: tag for tag in ("b", "i", "u", "s", "sub", "sup", "strike", "underline", "overline")}
_STYLE_TAGS |= {"strong": "b", "em": "i"}

_SPACES = re.compile(r"[ \t\r\n\xa0]+")
_CELL_START = re.compile(r"(?=<t[dh][\s/>])", re.IGNORECASE)
_ROW_START = re.compile(r"(?=<tr[\s/>])", re.IGNORECASE)
_FONT_TAG = re.compile(r"</?font(?:\s[^<>]*)?>", re.IGNORECASE)
_INTEGER = re.compile(r"\s*([+-]?[0-9]{1,18})")
# In the intermediate string of a cell, each tag is prefixed with NUL, which parsed text never contains.
_TOKEN = re.compile(r"\0([^>]*>)|(.)", re.DOTALL)


class ParsedCell(NamedTuple):
    content: Content
    row_span: int
    column_span: int

    @property
    def text(self) -> str:
        """The content without tags, and with whitespace collapsed."""
        return " ".join("".join(token for token in self.content if len(token) == 1).split())


class Section(NamedTuple):
    """A `thead`, `tbody` or `tfoot`. `is_explicit` is false if the HTML only implies it."""

    tag: str
    is_explicit: bool
    rows: list[list[ParsedCell]]


def find_tables(html: str) -> list[Element]:
    """Returns the outermost `<table>` elements of a page or fragment."""
    if len(html) > MAX_HTML_LENGTH:
        raise ValueError(f"the HTML has {len(html):,} characters; the limit is {MAX_HTML_LENGTH:,}")
    try:
        root = _parse_html(html)
    except ValueError:
        root = _parse_html(_insert_implied_end_tags(html))
    if root is None:
        return []
    tables = [table for table in root.iter("table") if next(table.iterancestors("table"), None) is None]
    if tables:
        check_table_size(sum(1 for _ in tables[0].iter("td", "th")))
        if (tag_count := sum(1 for _ in tables[0].iter())) > MAX_TAGS:
            raise ValueError(f"the table has {tag_count:,} tags; the limit is {MAX_TAGS:,}")
    return tables


def _parse_html(html: str) -> Element | None:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    root: Element | None = etree.fromstring(html.encode(errors="replace") or b" ", parser)
    for error in parser.error_log.filter_from_fatals():
        raise ValueError(f"the HTML cannot be parsed completely: {error.message.split(',')[0].strip()}")
    return root


def _insert_implied_end_tags(html: str) -> str:
    """Closes the open cell before each cell, and the open row before each row, as a browser does.

    After an unclosed inline tag, libxml2 nests the next cell instead, until it reaches its depth limit. It
    ignores an end tag that has no open element in the same table. `<font>` has no effect, and is removed.
    """
    html = _CELL_START.sub("</td></th>", _FONT_TAG.sub("", html))
    return _ROW_START.sub("</td></th></tr>", html)


def parse_span(cell: Element, name: str) -> int:
    """Returns the leading integer of the attribute `name` (`rowspan` or `colspan`), or 1."""
    value = cell.get(name)
    match = value and _INTEGER.match(value)
    return int(match[1]) if match else 1


def read_sections(table: Element, infer_header: bool = True) -> list[Section]:
    """Parses the rows and cells of a table, ignoring captions, column groups and wrapper elements.

    Args:
        table: an element from `find_tables`.
        infer_header: whether leading rows with only `th` cells form an implicit `thead`.

    Returns:
        The sections from top to bottom. Rows outside any section form an implicit `tbody`.
    """
    groups = _group_cells(table)
    groups.sort(key=lambda group: group[0] == "tfoot")
    remaining_rows = sum(len(rows) for _, rows in groups)
    sections: list[Section] = []
    for tag, rows in groups:
        parsed_rows = [
            [_parse_cell(cell, len(rows) - index, remaining_rows - index) for cell in row]
            for index, row in enumerate(rows)
        ]
        remaining_rows -= len(rows)
        header_rows = (
            _count_header_rows(rows, parsed_rows)
            if infer_header and not sections and tag in (None, "tbody")
            else 0
        )
        if header_rows:
            sections.append(Section("thead", False, parsed_rows[:header_rows]))
        if not header_rows or parsed_rows[header_rows:]:
            sections.append(Section(tag or "tbody", tag is not None, parsed_rows[header_rows:]))
    return sections


def _group_cells(table: Element) -> list[tuple[str | None, list[list[Element]]]]:
    """Groups cell elements by section and row, even if missing end tags made the parser nest them."""
    groups: list[tuple[str | None, list[list[Element]]]] = []
    in_section = in_row = False

    def start_row() -> None:
        nonlocal in_section, in_row
        if not in_section:
            groups.append((None, []))
        groups[-1][1].append([])
        in_section = in_row = True

    def visit_children(parent: Element, in_cell: bool) -> None:
        nonlocal in_section, in_row
        for element in parent:
            tag = element.tag
            if tag in _CELL_TAGS:
                if not in_row:
                    start_row()
                groups[-1][1][-1].append(element)
                if len(element):
                    visit_children(element, True)
            elif tag == "tr":
                start_row()
                visit_children(element, False)
                in_row = False
            elif tag in _SECTION_TAGS:
                groups.append((tag, []))
                in_section, in_row = True, False
                visit_children(element, False)
                in_section = in_row = False
            elif not (in_cell and tag == "table"):
                visit_children(element, in_cell)

    visit_children(table, False)
    return groups


def _count_header_rows(rows: list[list[Element]], parsed_rows: list[list[ParsedCell]]) -> int:
    """Counts the leading rows that have only `th` cells (or an empty corner) and contain all their spans."""
    header_rows = span_end = 0
    for index, (elements, cells) in enumerate(zip(rows, parsed_rows, strict=True)):
        tags = {element.tag for element, cell in zip(elements, cells, strict=True) if cell.content}
        if "td" in tags or (index >= span_end and all(element.tag == "td" for element in elements)):
            break
        span_end = max([span_end, *(index + cell.row_span for cell in cells)])
        if span_end <= index + 1:
            header_rows = index + 1
    return header_rows


def _parse_cell(cell: Element, rows_in_section: int, rows_in_table: int) -> ParsedCell:
    """Parses a cell. `rows_in_section` and `rows_in_table` count from the cell's row downward."""
    if not cell.attrib:
        return ParsedCell(_extract_content(cell), 1, 1)
    spans = {name: parse_span(cell, name) for name in MAX_SPANS}
    for name, span in spans.items():
        if span > MAX_SPANS[name]:
            raise ValueError(f'a cell has {name}="{span}"; the limit is {MAX_SPANS[name]:,}')
    row_span = spans["rowspan"] or rows_in_section
    return ParsedCell(_extract_content(cell), min(max(row_span, 1), rows_in_table), max(spans["colspan"], 1))


def _extract_content(cell: Element) -> Content:
    """Returns the tokens. Line breaks and `&nbsp;` become one space between words and are dropped at ends."""
    marked_text = unicodedata.normalize(
        "NFC", "".join(_iterate_fragments(cell)) if len(cell) else cell.text or ""
    )
    if marked_text.isprintable():
        return marked_text
    marked_text = _SPACES.sub(lambda run: "\n" if run[0].strip(" ") else run[0], marked_text)
    tokens = [tag or character for tag, character in _TOKEN.findall(marked_text)]
    text_indices = [index for index, token in enumerate(tokens) if len(token) == 1 and token != "\n"] or [0]
    tokens = [
        token.replace("\n", " ")
        for index, token in enumerate(tokens)
        if token != "\n" or text_indices[0] < index < text_indices[-1]
    ]
    return tuple(tokens) if "\0" in marked_text else "".join(tokens)


def _iterate_fragments(parent: Element, in_inner_table: bool = False) -> Iterator[str]:
    yield parent.text or ""
    for element in parent:
        tag = element.tag
        if not in_inner_table and (tag in _CELL_TAGS or tag == "tr" or tag in _SECTION_TAGS):
            return  # the next cell, after an inline tag that was left open
        if tag not in _HIDDEN_TAGS:
            separator = "\n" if tag in _LINE_BREAK_TAGS else ""
            yield f"\0<{_STYLE_TAGS[tag]}>" if tag in _STYLE_TAGS else separator
            yield from _iterate_fragments(element, in_inner_table or tag == "table")
            yield f"\0</{_STYLE_TAGS[tag]}>" if tag in _STYLE_TAGS else separator
        yield element.tail or ""
