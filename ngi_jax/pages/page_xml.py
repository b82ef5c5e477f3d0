"""Parses PAGE XML, version 2009 and later, and builds PAGE 2019."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from lxml import etree

from lm.tokens import normalize_text
from ngi_jax.pages.layout import (
    Element,
    Layout,
    Line,
    Points,
    Region,
    WordBox,
    add_child,
    enclose_polygons,
    get_tag_name,
    parse_inherited_angle,
    parse_points,
    parse_size,
)
from ngi_jax.pages.reading_order import get_index, sort_page_regions

NAME, ROOT_TAG = "PAGE", "PcGts"
_NAMESPACE = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"


def parse_layout(root: Element) -> Layout:
    """Parses the layout of a PAGE document, with its regions in reading order.

    Raises:
        ValueError: if the document has no `Page` element.
    """
    if (page := root.find("{*}Page")) is None:
        raise ValueError("the file has no Page element")
    regions = [
        Region(
            region.get("id", ""),
            _parse_child_points(region, "Coords", 3),
            list(map(_parse_line, lines)),
            get_tag_name(region).removesuffix("Region").replace("TableCell", "Text"),
            has_unsegmented_text=region.find(".//{*}TextLine") is None and bool(get_text(region)),
        )
        for region, lines in sort_page_regions(page)
    ]
    size = parse_size(page.get("imageWidth"), page.get("imageHeight"))
    return Layout(page.get("imageFilename", "").strip(), size, regions)


def get_schema_year(element: Element) -> int:
    """Returns the year in the namespace of `element`, or 2019 if there is none."""
    match = re.search(r"/pagecontent/(\d{4})-", element.tag)
    return int(match[1]) if match else 2019


def parse_word_boxes(line: Element) -> list[WordBox]:
    """Returns the words of `line`. The text of a word falls back to that of its glyphs."""
    return [
        WordBox(
            word,
            get_text(word) or "".join(map(get_text, word.iterfind("{*}Glyph"))),
            _parse_child_points(word, "Coords", 3),
        )
        for word in line.iterfind("{*}Word")
    ]


def get_text(element: Element, strip: bool = True) -> str:
    """Returns the text of the `TextEquiv` with the lowest index. `Unicode` precedes `PlainText`.

    A blank `TextEquiv` is ignored unless it has a confidence, which makes it an empty prediction.
    """
    for text_equiv in sorted(element.iterfind("{*}TextEquiv"), key=get_index):
        nodes = (*text_equiv.iterfind("{*}Unicode"), *text_equiv.iterfind("{*}PlainText"))
        text = next(filter(str.strip, (str(node.xpath("string()")) for node in nodes)), "")
        if text or text_equiv.get("conf"):
            return text.strip() if strip else text
    return ""


def build_document(layout: Layout, width: str, height: str) -> Element:
    """Returns the root of a new PAGE 2019 document."""
    root = etree.Element(f"{{{_NAMESPACE}}}PcGts", nsmap={None: _NAMESPACE})  # type: ignore[dict-item]
    metadata, timestamp = add_child(root, "Metadata"), datetime.now(UTC).isoformat(timespec="seconds")
    for tag, text in (("Creator", "ngi-jax"), ("Created", timestamp), ("LastChange", timestamp)):
        add_child(metadata, tag).text = text
    page = add_child(root, "Page", imageFilename=layout.image, imageWidth=width, imageHeight=height)
    write_reading_order(page, [region.id for region in layout.regions if region.lines])
    for region in layout.regions:
        region_element = add_child(page, f"{'Text' if region.lines else region.kind}Region", id=region.id)
        if region.lines and (rotation := region.lines[0].rotation):
            region_element.set("orientation", f"{180 - (180 - rotation) % 360:g}")
        add_child(region_element, "Coords", points=format_points(region.polygon))
        for line in region.lines:
            element = add_child(region_element, "TextLine", id=line.id)
            add_child(element, "Coords", points=format_points(line.polygon))
            if len(line.baseline):
                add_child(element, "Baseline", points=format_points(line.baseline))
            for number, (text, polygon) in enumerate(line.words, 1):
                word = add_child(element, "Word", id=f"{line.id}_word_{number}")
                add_child(word, "Coords", points=format_points(polygon))
                add_child(add_child(word, "TextEquiv"), "Unicode").text = text
            add_child(add_child(element, "TextEquiv"), "Unicode").text = line.text
    return root


def write_reading_order(page: Element, region_ids: Sequence[str]) -> None:
    """Inserts a `ReadingOrder` as the first child of `page`, unless `region_ids` is empty."""
    if region_ids:
        group = add_child(add_child(page, "ReadingOrder", 0), "OrderedGroup", id="_reading_order")
        for index, region_id in enumerate(region_ids):
            add_child(group, "RegionRefIndexed", index=str(index), regionRef=region_id)


def _parse_line(element: Element) -> Line:
    text, polygon = get_text(element), _parse_child_points(element, "Coords", 3)
    if not text or not len(polygon):
        words = parse_word_boxes(element)
        text = text or " ".join(word.text for word in words)
        polygon = polygon if len(polygon) else enclose_polygons([word.polygon for word in words])
    baseline = _parse_child_points(element, "Baseline", 2)
    # Both angles are the clockwise correction, which equals the counterclockwise rotation of the text.
    rotation = sum(parse_inherited_angle(element, name) for name in ("orientation", "readingOrientation"))
    return Line(element.get("id", ""), normalize_text(text), polygon, baseline, element, rotation)


def _parse_child_points(element: Element, tag: str, min_count: int) -> Points:
    """Parses the `points` attribute, or the `Point` elements of the schemas before 2013."""
    if (child := element.find(f"{{*}}{tag}")) is None:
        return parse_points(None, min_count)
    points = (f"{point.get('x')},{point.get('y')}" for point in child.iterfind("{*}Point"))
    return parse_points(child.get("points") or " ".join(points), min_count)


def format_points(points: Points) -> str:
    """Formats no points as an empty polygon at the origin, since the schema requires two."""
    return " ".join(f"{round(x)},{round(y)}" for x, y in points.clip(0)) or "0,0 0,0"
