"""Writes predictions into a PAGE tree, and updates the markup that depends on the text."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rapidfuzz.distance import Indel, Levenshtein

from ngi_jax.pages.layout import (
    UNREAD_MARKER,
    Element,
    Line,
    add_child,
    get_tag_name,
    remove_elements,
    set_unread_comment,
)
from ngi_jax.pages.page_xml import get_schema_year, get_text, parse_word_boxes
from ngi_jax.pages.word_alignment import match_words, reorder_boxes
from ngi_jax.prediction import Correction, Reading

_TAGS_AFTER_TEXT = ("{*}TextStyle", "{*}UserDefined", "{*}Labels")  # follow the TextEquiv of a line or word
# An entry of the `custom` attribute, such as Transkribus's `person {offset:3; length:5;}`.
_ANNOTATION = re.compile(r"\s*(?P<name>[^\s{}]+)\s*\{[^{}]*\}")
_SPAN_PROPERTY = re.compile(r"(?<![\w-])(offset|length)\s*:\s*(\d+)")
_MIN_SPAN_SIMILARITY = 0.5  # between the previous and the predicted text of an annotation that is kept
_MACHINE_STATUS = "IN_PROGRESS"  # the status that Transkribus gives to the output of its own models
_REVIEWED_STATUS = re.compile(r"\b(GT|GROUND[ _]TRUTH|FINAL|DONE)\b", re.IGNORECASE)
_STATUS_PROPERTY = re.compile(r"(?<=status:)[^;{}]*", re.IGNORECASE)


def write_predictions(lines: Sequence[Line], predictions: Sequence[Reading | None]) -> None:
    """Replaces the text of `lines`, in place. A line whose prediction is None is emptied and marked.

    The text of a region is rebuilt from its lines. A region that has text but no lines is marked.
    """
    if not lines:
        return
    texts_by_region: dict[Element, list[str]] = defaultdict(list)
    for line, prediction in zip(lines, predictions, strict=True):
        _write_line(line, prediction or Reading("", 0.0))
        _set_unread_marker(line.element, is_unread=prediction is None)
        for region in line.element.iterancestors():
            texts_by_region[region].append(prediction.text if prediction else "")
    root = lines[0].element.getroottree().getroot()
    for region in list(root.iter("{*}TextRegion", "{*}TableCell")):
        if region not in texts_by_region:
            _set_unread_marker(region, is_unread=bool(get_text(region)))
        elif region.find("{*}TextEquiv") is not None:
            _set_unread_marker(region, is_unread=False)
            _set_text(region, [("\n".join(texts_by_region[region]), None)])
    _reset_review_status(root)


def write_corrections(lines: Sequence[Line], corrections: Mapping[int, Correction]) -> None:
    """Replaces the text of the `lines` whose indices are in `corrections`, and that of their regions."""
    for index, (reading, _) in corrections.items():
        line = lines[index]
        if reading.text != line.text or line.element.find(".//{*}Glyph") is None:  # or keep the glyph texts
            _write_line(line, reading)
        _set_unread_marker(line.element, is_unread=False)
    texts_by_region: dict[Element, list[str]] = {
        region: []
        for index in corrections
        for region in lines[index].element.iterancestors("{*}TextRegion", "{*}TableCell")
        if region.find("{*}TextEquiv") is not None
    }
    for index, line in enumerate(lines):
        for region in filter(texts_by_region.__contains__, line.element.iterancestors()):
            texts_by_region[region].append(
                corrections[index].reading.text if index in corrections else line.text
            )
    for region, texts in texts_by_region.items():
        _set_text(region, [("\n".join(texts), None)])
    if not all(correction.is_checked for correction in corrections.values()):
        _reset_review_status(lines[0].element.getroottree().getroot())


def _write_line(line: Line, prediction: Reading) -> None:
    """Writes the line and its words. Glyphs, and boxes that hold only part of a word, get no text."""
    boxes = parse_word_boxes(line.element)
    matches = match_words(line, boxes, prediction)
    reorder_boxes(boxes, matches)
    match_by_word = {match.boxes[0].element: match for match in matches if len(match.boxes) == 1}
    for box in boxes:
        remove_elements(box.element.findall("{*}Glyph//{*}TextEquiv"))
        match = match_by_word.get(box.element)
        _set_text(box.element, [(match.text, match.confidence)] if match else [])
    _set_text(line.element, prediction.alternatives or [(prediction.text, prediction.confidence)])


def _set_text(element: Element, scored_texts: Sequence[tuple[str, float | None]]) -> None:
    if custom := element.get("custom"):
        old_text, new_text = get_text(element, strip=False), scored_texts[0][0] if scored_texts else ""
        moved = _ANNOTATION.sub(lambda match: _move_annotation(match[0], old_text, new_text), custom)
        element.set("custom", moved.strip())
    start = next(map(element.index, element.iterchildren(*_TAGS_AFTER_TEXT)), len(element))
    # In a region, `UserDefined` and `Labels` precede the lines and the text, so the old index is reused.
    if old_text_equivs := element.findall("{*}TextEquiv"):
        start = element.index(old_text_equivs[0])
    remove_elements(old_text_equivs)
    year = get_schema_year(element)
    for rank, (text, confidence) in enumerate(scored_texts if year >= 2016 else scored_texts[:1]):
        text_equiv = add_child(element, "TextEquiv", start + rank)
        if year >= 2016:  # starts at 1, since OCR4all and Calamari reserve index 0 for ground truth
            text_equiv.set("index", str(rank + 1))
        if year < 2013:
            add_child(text_equiv, "PlainText").text = text
        elif confidence is not None:
            text_equiv.set("conf", f"{confidence:.4f}")
        add_child(text_equiv, "Unicode").text = text


def _move_annotation(annotation: str, old_text: str, new_text: str) -> str:
    """Maps the character span of `annotation` onto `new_text`. Returns "" if no similar span exists."""
    span = {name: int(value) for name, value in _SPAN_PROPERTY.findall(annotation)}
    if "offset" not in span or old_text == new_text:
        return annotation
    old_start, old_end = span["offset"], span["offset"] + span.get("length", 0)
    # Insertions make the mapping of a boundary ambiguous, so each boundary has a list of candidates.
    positions = defaultdict(list)
    for operation in Levenshtein.opcodes(old_text, new_text):
        old_length, new_length = (
            operation.src_end - operation.src_start,
            operation.dest_end - operation.dest_start,
        )
        for step in range(max(old_length, new_length) + 1):
            positions[operation.src_start + min(step, old_length)].append(
                operation.dest_start + min(step, new_length)
            )

    def score_span(start: int, end: int) -> tuple[int, float]:
        """Prefers a span that is on word boundaries where the old one was, then the most similar one."""
        old_boundaries = _is_word_boundary(old_text, old_start), _is_word_boundary(old_text, old_end)
        new_boundaries = _is_word_boundary(new_text, start), _is_word_boundary(new_text, end)
        similarity = Indel.normalized_similarity(
            old_text[old_start:old_end].lower(), new_text[start:end].lower()
        )
        return old_boundaries == new_boundaries, similarity

    candidates = [
        (start, end) for start in positions[old_start] for end in positions[old_end] if start <= end
    ]
    scored_spans = [(score_span(*candidate), candidate) for candidate in candidates]
    scored_spans = [item for item in scored_spans if item[0][1] >= _MIN_SPAN_SIMILARITY]
    if not scored_spans or not new_text:
        return ""
    _, (start, end) = max(scored_spans)
    span = {"offset": start, "length": end - start}
    return _SPAN_PROPERTY.sub(lambda match: f"{match[1]}:{span[match[1]]}", annotation)


def _is_word_boundary(text: str, index: int) -> bool:
    return not (0 < index < len(text) and text[index - 1 : index + 1].isalnum())


def _set_unread_marker(element: Element, is_unread: bool) -> None:
    if get_schema_year(element) < 2013:  # has no `comments` attribute
        set_unread_comment(element, is_unread)
    elif is_unread or UNREAD_MARKER in element.get("comments", ""):
        comments = [
            text for text in str(element.attrib.pop("comments", "")).split("; ") if text != UNREAD_MARKER
        ]
        if joined_comments := "; ".join(filter(None, [*comments, UNREAD_MARKER * is_unread])):
            element.set("comments", joined_comments)


def _reset_review_status(root: Element) -> None:
    """Resets each status that declares the text reviewed, and removes Transkribus's record of the editor."""

    def reset_status(status: str) -> str:
        return _REVIEWED_STATUS.sub(_MACHINE_STATUS, status)

    def reset_annotation(match: re.Match[str]) -> str:
        if match["name"].lower().endswith("status"):
            return reset_status(match[0])
        return _STATUS_PROPERTY.sub(lambda value: reset_status(value[0]), match[0])

    for element in list(root.iter("*")):
        if element.get("status") is not None:
            element.set("status", _MACHINE_STATUS)
        if custom := element.get("custom"):
            element.set("custom", _ANNOTATION.sub(reset_annotation, custom))
        if get_tag_name(element) in ("Property", "UserAttribute", "MetadataItem"):
            key = (element.get("key") or element.get("name") or "").lower()
            if key.endswith("status") and (value := element.get("value")):
                element.set("value", reset_status(value))
            elif element.get("key") in ("editor", "editordate"):
                remove_elements([element])
