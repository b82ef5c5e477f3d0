"""The page layout model that ALTO and PAGE have in common, and helpers for parsing and editing both."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from lxml import etree

type Points = Float[np.ndarray, "point 2"]
Element = etree._Element

UNREAD_MARKER = "not read by ngi-jax"

_MIN_LINE_SIZE = 5  # pixels; a line with a smaller width or height was drawn by accident
_ASCENT, _DESCENT = (
    0.75,
    0.3,
)  # extent above and below the baseline of a line without polygon, in line heights


@dataclass(frozen=True)
class Line:
    """A text line. A missing `polygon` or `baseline` has shape `[0, 2]`."""

    id: str
    text: str
    polygon: Points
    baseline: Points
    element: Element
    rotation: float = 0.0  # the declared text direction, in degrees counterclockwise
    words: Sequence[tuple[str, Points]] = ()  # the text and polygon of each word, for `build_document`

    @property
    def geometry_error(self) -> str:
        """The reason why the line cannot be cropped, or an empty string."""
        if not len(self.polygon):
            return "the line has no polygon, and no baseline from which to derive one"
        width, height = np.ptp(self.polygon, axis=0)
        if min(width, height) < _MIN_LINE_SIZE:
            return (
                f"the line's width and height must be at least {_MIN_LINE_SIZE}, "
                f"got {width:.0f} x {height:.0f}"
            )
        return ""


@dataclass(frozen=True)
class WordBox:
    """A `String` of ALTO or a `Word` of PAGE. A missing `polygon` has shape `[0, 2]`."""

    element: Element
    text: str
    polygon: Points


@dataclass(frozen=True)
class Region:
    id: str
    polygon: Points
    lines: list[Line]
    kind: str = "Text"  # the PAGE element name without "Region", such as "Image" or "Separator"
    has_unsegmented_text: bool = False  # whether it has text, but no lines at any depth


@dataclass(frozen=True)
class Layout:
    """The image reference, size and text regions of a page."""

    image: str  # the image path that the file declares
    size: tuple[float, float] | None  # (width, height), if declared
    regions: list[Region]  # in reading order
    units_per_inch: float | None = None  # None if coordinates are in pixels

    @property
    def lines(self) -> list[Line]:
        return [line for region in self.regions for line in region.lines]

    def replace_lines(self, lines: Iterable[Line]) -> "Layout":
        """Returns a copy whose lines are replaced, in reading order, by `lines`."""
        new_lines = iter(lines)
        regions = [replace(region, lines=[next(new_lines) for _ in region.lines]) for region in self.regions]
        return replace(self, regions=regions)

    def fill_missing_fields(self) -> "Layout":
        """Returns a copy in which every line has a unique ID, and a polygon if it has a baseline."""
        lines = self.lines
        height = _estimate_line_height(lines) if any(line.geometry_error for line in lines) else 0.0
        return self.replace_lines(
            replace(line, id=line_id, polygon=_repair_polygon(line, height))
            for line, line_id in zip(lines, deduplicate_ids((line.id for line in lines), "line"), strict=True)
        )

    def scale_to_image(self, size: tuple[int, int], scale: Float[np.ndarray, "1 2"]) -> "Layout":
        """Returns the layout in the pixel coordinates of an image of `size`, given the (x, y) `scale`."""
        layout = self.replace_lines(
            replace(line, polygon=line.polygon * scale, baseline=line.baseline * scale) for line in self.lines
        )
        regions = [replace(region, polygon=region.polygon * scale) for region in layout.regions]
        return Layout(self.image, size, regions)


def deduplicate_ids(ids: Iterable[str], prefix: str) -> Iterator[str]:
    """Yields `ids`, appending the 1-based position to a duplicate, and to `prefix` for an empty ID."""
    used_ids = {""}
    for position, element_id in enumerate(ids, 1):
        while element_id in used_ids:
            element_id = f"{element_id or prefix}_{position}"
        used_ids.add(element_id)
        yield element_id


def parse_floats(*texts: str | None) -> list[float] | None:
    """Returns None unless every text is a finite number."""
    try:
        values = [float(text or "") for text in texts]
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def parse_points(text: str | None, min_count: int) -> Points:
    """Parses `1,2 3,4` or `1 2 3 4`. Returns no points unless at least `min_count` are distinct."""
    values = parse_floats(*(text or "").replace(",", " ").split()) or []
    is_valid = len(values) % 2 == 0 and len(set(zip(values[::2], values[1::2], strict=True))) >= min_count
    return np.array(values if is_valid else [], float).reshape(-1, 2)


def parse_size(width: str | None, height: str | None) -> tuple[float, float] | None:
    """Returns None unless `width` and `height` are positive numbers."""
    values = parse_floats(width, height)
    return (values[0], values[1]) if values and min(values) > 0 else None


def compute_bounding_box(points: Points) -> Points:
    """Returns the four corners of the axis-aligned bounding box of `points`."""
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def enclose_polygons(polygons: Sequence[Points]) -> Points:
    """Returns the bounding box of `polygons`, or no points if there is none or one has no points."""
    if polygons and all(map(len, polygons)):
        return compute_bounding_box(np.concatenate(polygons))
    return np.zeros((0, 2))


def compute_direction(rotation: float) -> Float[np.ndarray, " 2"]:
    """Returns the (x, y) unit vector of text that is rotated by `rotation` degrees counterclockwise."""
    return np.array([np.cos(np.radians(rotation)), -np.sin(np.radians(rotation))]).round(12)


def orient_baseline(baseline: Points, rotation: float) -> Points | None:
    """Returns `baseline` in the direction of `rotation`, or None if that is 0 or not along the baseline."""
    chord = baseline[-1] - baseline[0]
    projection = chord @ compute_direction(rotation)
    # A rotation near 0 is a default or a skew angle, and its region may still contain upside-down lines.
    if compute_direction(rotation)[0] > 0.9 or abs(projection) <= np.hypot(*chord) / 2:
        return None
    return baseline if projection > 0 else baseline[::-1]


def parse_inherited_angle(element: Element, name: str) -> float:
    """Returns the attribute `name` of `element` or of the nearest ancestor that has it, or else 0."""
    values = (parse_floats(candidate.get(name)) for candidate in (element, *element.iterancestors()))
    return next(filter(None, values), [0.0])[0]


def parse_custom_property(element: Element, annotation: str, name: str) -> str | None:
    """Returns the value in `custom="annotation {name:value;}"` of a PAGE element."""
    match = re.search(rf"\b{annotation}\s*\{{[^{{}}]*?\b{name}\s*:([^;{{}}]*)", element.get("custom", ""))
    return match[1] if match else None


def get_tag_name(element: Element) -> str:
    return etree.QName(element).localname


def set_unread_comment(element: Element, is_unread: bool) -> None:
    """Adds or removes `UNREAD_MARKER` as an XML comment, for schemas that have no attribute for it."""
    remove_elements(child for child in element if child.text == UNREAD_MARKER)
    if is_unread:
        element.insert(0, etree.Comment(UNREAD_MARKER))


def add_child(parent: Element, name: str, index: int | None = None, /, **attributes: str) -> Element:
    """Creates an element in the namespace of `parent`, and inserts it at `index` or appends it."""
    element = etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name), attributes)
    if index is not None:
        parent.insert(index, element)
    return element


def remove_elements(elements: Iterable[Element]) -> None:
    """Removes each element and the whitespace that precedes it."""
    for element in list(elements):
        if (parent := element.getparent()) is not None:
            if (previous := element.getprevious()) is None:
                parent.text = element.tail
            else:
                previous.tail = element.tail
            parent.remove(element)


def _estimate_line_height(lines: list[Line]) -> float:
    """Returns the median height of the valid polygons or, if there is none, the median baseline spacing."""
    heights = [np.ptp(line.polygon, axis=0).min() for line in lines if not line.geometry_error]
    if not heights:
        baseline_ys = [line.baseline[:, 1].mean() for line in lines if len(line.baseline)]
        heights = [spacing for spacing in np.abs(np.diff(baseline_ys)) if spacing > 2 * _MIN_LINE_SIZE]
    return float(np.median(heights)) if heights else 0.0


def _repair_polygon(line: Line, height: float) -> Points:
    """Returns a polygon around the baseline if the line's own is missing or collapsed onto the baseline."""
    if not line.geometry_error or not len(line.baseline):
        return line.polygon
    if len(line.polygon) and np.ptp(line.polygon, axis=0).max() < np.ptp(line.baseline, axis=0).max() / 2:
        return line.polygon
    polygon = _build_baseline_polygon(line.baseline, height, line.rotation)
    return polygon if len(polygon) else line.polygon


def _build_baseline_polygon(baseline: Points, height: float, rotation: float) -> Points:
    if not height or not (chord := baseline[-1] - baseline[0]).any():
        return baseline[:0]
    if (oriented_baseline := orient_baseline(baseline, rotation)) is not None:
        baseline = oriented_baseline
    elif -chord[0] > abs(chord[1]):  # a right-to-left baseline is more likely reversed than upside-down text
        baseline = baseline[::-1]
    chord = baseline[-1] - baseline[0]
    normal = np.array([chord[1], -chord[0]]) * height / np.hypot(*chord)
    return np.concatenate([baseline + _ASCENT * normal, baseline[::-1] - _DESCENT * normal])
