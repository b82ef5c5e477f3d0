"""Parses ALTO, versions 1 to 4, and builds ALTO 4.2."""

import re

import numpy as np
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
    compute_bounding_box,
    enclose_polygons,
    get_tag_name,
    parse_floats,
    parse_inherited_angle,
    parse_points,
    parse_size,
)
from ngi_jax.pages.reading_order import sort_alto_regions

NAME, ROOT_TAG = "ALTO", "alto"
_NAMESPACE = "http://www.loc.gov/standards/alto/ns-v4#"
_UNITS_PER_INCH = {"pixel": None, "mm10": 254.0, "inch1200": 1200.0}
BOX_ATTRIBUTES = ("HPOS", "VPOS", "WIDTH", "HEIGHT")
_KIND_BY_TAG = {"TextBlock": "Text", "Illustration": "Image", "GraphicalElement": "Separator"}
_TAG_BY_KIND = {kind: tag for tag, kind in _KIND_BY_TAG.items()} | {"Table": "ComposedBlock"}


def parse_layout(root: Element) -> Layout:
    """Parses the layout of an ALTO document, with its regions in reading order.

    Raises:
        ValueError: if the document does not have exactly one page, or its measurement unit is unknown.
    """
    pages = root.findall("{*}Layout/{*}Page")
    if len(pages) != 1:
        raise ValueError(f"the file describes {len(pages)} pages; export one file per page")
    # The schemas up to 2.0 default to mm10. Later ones define no default, and their writers use pixels.
    default_unit = "mm10" if get_major_version(root) < 3 else "pixel"
    unit = (root.findtext("{*}Description/{*}MeasurementUnit") or "").strip().lower() or default_unit
    if unit not in _UNITS_PER_INCH:
        raise ValueError(f"MeasurementUnit must be one of {', '.join(_UNITS_PER_INCH)}, got {unit!r}")
    regions = [
        Region(block.get("ID", ""), _parse_polygon(block), list(map(_parse_line, lines)), _get_kind(block))
        for block, lines in sort_alto_regions(pages[0])
    ]
    image_path = root.findtext("{*}Description/{*}sourceImageInformation/{*}fileName") or ""
    size = parse_size(pages[0].get("WIDTH"), pages[0].get("HEIGHT"))
    return Layout(image_path.strip(), size, regions, _UNITS_PER_INCH[unit])


def get_major_version(root: Element) -> int:
    """Returns the version in the namespace, or else in `SCHEMAVERSION`. Version 1 has neither."""
    match = re.search(r"/ns-v(\d+)", root.tag) or re.match(r"(\d+)", root.get("SCHEMAVERSION", ""))
    return int(match[1]) if match else 1


def parse_word_boxes(line: Element) -> list[WordBox]:
    strings = line.iterfind("{*}String")
    return [WordBox(string, string.get("CONTENT", ""), _parse_polygon(string)) for string in strings]


def format_box(points: Points) -> dict[str, str]:
    """Returns the attributes of the bounding box of `points`."""
    box = (*points.min(axis=0), *np.ptp(points, axis=0))
    return {name: f"{value:.10g}" for name, value in zip(BOX_ATTRIBUTES, box, strict=True)}


def build_document(layout: Layout, width: str, height: str) -> Element:
    """Returns the root of a new ALTO 4.2 document. Earlier versions cannot store a baseline as points."""
    root = etree.Element(f"{{{_NAMESPACE}}}alto", nsmap={None: _NAMESPACE})  # type: ignore[dict-item]
    root.set(
        "{http://www.w3.org/2001/XMLSchema-instance}schemaLocation",
        f"{_NAMESPACE} http://www.loc.gov/standards/alto/v4/alto-4-2.xsd",
    )
    description = add_child(root, "Description")
    add_child(description, "MeasurementUnit").text = "pixel"
    add_child(add_child(description, "sourceImageInformation"), "fileName").text = layout.image
    page = add_child(
        add_child(root, "Layout"), "Page", ID="_page", PHYSICAL_IMG_NR="1", WIDTH=width, HEIGHT=height
    )
    print_space = add_child(page, "PrintSpace", HPOS="0", VPOS="0", WIDTH=width, HEIGHT=height)
    for region in layout.regions:
        tag = "TextBlock" if region.lines else _TAG_BY_KIND.get(region.kind, "Illustration")
        block = _add_polygon_element(print_space, tag, region.id, region.polygon)
        if tag in ("Illustration", "ComposedBlock"):
            block.set("TYPE", region.kind.lower())
        if region.lines and (rotation := region.lines[0].rotation):
            block.set("ROTATION", f"{rotation:g}")
        for line in region.lines:
            element = _add_polygon_element(block, "TextLine", line.id, line.polygon)
            if len(line.baseline):
                element.set("BASELINE", _format_points(line.baseline))
            for index, (text, polygon) in enumerate(line.words or [(line.text, line.polygon)]):
                if index:
                    add_child(element, "SP")
                add_child(
                    element, "String", **format_box(polygon.round()) if len(polygon) else {}, CONTENT=text
                )
    return root


def _get_kind(block: Element) -> str:
    if (tag := get_tag_name(block)) == "ComposedBlock":
        return "Table" if block.get("TYPE", "").lower() == "table" else "Unknown"
    return _KIND_BY_TAG.get(tag, "Text")


def _parse_line(element: Element) -> Line:
    text = " ".join(string.get("CONTENT", "") for string in element.iterfind("{*}String"))
    text += "".join(hyphen.get("CONTENT", "") for hyphen in element.iterfind("{*}HYP"))
    # Before version 4.2, BASELINE is a single y coordinate. It has no slope, and parses to no points.
    baseline = parse_points(element.get("BASELINE"), 2)
    text = normalize_text(text.replace("\N{SOFT HYPHEN}", "-"))
    if not len(polygon := _parse_polygon(element)):
        polygon = enclose_polygons([box.polygon for box in parse_word_boxes(element)])
    rotation = parse_inherited_angle(element, "ROTATION")
    return Line(element.get("ID", ""), text, polygon, baseline, element, rotation)


def _parse_polygon(element: Element) -> Points:
    """Returns the element's polygon, or else its box, or else no points."""
    shape = element.find("{*}Shape/{*}Polygon")
    polygon = parse_points(None if shape is None else shape.get("POINTS"), 3)
    if len(polygon) or not (box := parse_floats(*map(element.get, BOX_ATTRIBUTES))) or min(box[2:]) <= 0:
        return polygon
    return compute_bounding_box(np.cumsum(np.reshape(box, (2, 2)), axis=0))


def _add_polygon_element(parent: Element, tag: str, element_id: str, polygon: Points) -> Element:
    element = add_child(parent, tag, ID=element_id)
    if len(polygon):
        element.attrib.update(list(format_box(polygon.round()).items()))
        add_child(add_child(element, "Shape"), "Polygon", POINTS=_format_points(polygon))
    return element


def _format_points(points: Points) -> str:
    return " ".join(str(round(value)) for value in points.flat)
