"""Writes predictions into an ALTO tree, and updates the markup that depends on the text."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from lxml import etree

from ngi_jax.pages.alto import BOX_ATTRIBUTES, format_box, get_major_version, parse_word_boxes
from ngi_jax.pages.layout import (
    UNREAD_MARKER,
    Element,
    Line,
    WordBox,
    add_child,
    enclose_polygons,
    remove_elements,
    set_unread_comment,
)
from ngi_jax.pages.word_alignment import match_words, reorder_boxes
from ngi_jax.prediction import Correction, Reading

_HYPHENS = tuple("-\N{SOFT HYPHEN}\N{HYPHEN}\N{NOT SIGN}\N{DOUBLE OBLIQUE HYPHEN}=")
_UNREAD_TAG_ID = "ngi-jax-not-read"


def write_predictions(lines: Sequence[Line], predictions: Sequence[Reading | None]) -> None:
    """Replaces the text of `lines`, in place. A line whose prediction is None is emptied and marked."""
    previous_texts = _get_string_texts(lines)
    for line, prediction in zip(lines, predictions, strict=True):
        _reset_review_status(line.element)
        _write_line(line, prediction or Reading("", 0.0))
        _set_unread_marker(line.element, is_unread=prediction is None)
    _update_substitutions(lines, previous_texts)


def write_corrections(lines: Sequence[Line], corrections: Mapping[int, Correction]) -> None:
    """Replaces the text of the `lines` whose indices are in `corrections`, and sets `CS` on checked ones."""
    previous_texts = _get_string_texts(lines)
    for index, (reading, is_checked) in corrections.items():
        _write_line(line := lines[index], reading)
        _set_unread_marker(line.element, is_unread=False)
        if not is_checked:
            _reset_review_status(line.element)
        elif get_major_version(line.element.getroottree().getroot()) > 1:  # 1.0 and 1.1 have no CS on a line
            etree.strip_attributes(line.element, "CS")
            line.element.set("CS", "true")
    _update_substitutions(lines, previous_texts)


def _get_string_texts(lines: Sequence[Line]) -> dict[Element, str | None]:
    return {string: string.get("CONTENT") for line in lines for string in line.element.iterfind("{*}String")}


def _reset_review_status(line: Element) -> None:
    # CS marks text as manually corrected. ACCURACY and PC rate the previous text of a page.
    for element in (*line.iter("*"), *line.iterancestors()):
        for name in ("CS", "ACCURACY", "PC"):
            element.attrib.pop(name, "")


def _write_line(line: Line, prediction: Reading) -> None:
    element = line.element
    if element.find("{*}String") is None:
        add_child(element, "String", len(element.findall("{*}Shape")), **_get_box_attributes(element))
    boxes = parse_word_boxes(element)
    if not (matches := match_words(line, boxes, prediction)):
        remove_elements(element.findall("{*}HYP"))
        for box in boxes:
            texts = [text for text, _ in prediction.alternatives if box is boxes[0]]
            _set_string_content(box.element, "", prediction.confidence, (), texts)
        return
    reorder_boxes(boxes, matches)
    has_hyphen = _update_hyphen(element, prediction.words[-1].text)
    alternatives = [text.split() for text, _ in prediction.alternatives]
    if len(matches) > 1:
        alternatives = [words for words in alternatives if len(words) == len(prediction.words)]
    start = 0
    for match in matches:
        texts = [match.text, *(" ".join(words[match.word_slice]) for words in alternatives)]
        if has_hyphen and match is matches[-1]:
            texts = [text.removesuffix(match.text[-1]) for text in texts]
        character_confidences = prediction.characters[start : start + len(texts[0])]
        string = _merge_strings(element, match.boxes, is_whole_line=len(matches) == 1)
        _set_string_content(string, texts[0], match.confidence, character_confidences, texts[1:])
        start += len(match.text) + 1


def _update_hyphen(line: Element, last_word: str) -> bool:
    """Moves a predicted final hyphen into the line's `HYP`, or removes `HYP`. Returns whether it remains."""
    hyphens = line.findall("{*}HYP")
    is_kept = bool(hyphens) and len(last_word) > 1 and last_word.endswith(_HYPHENS)
    remove_elements(hyphens[:-1] if is_kept else hyphens)
    if is_kept:
        hyphens[-1].set("CONTENT", last_word[-1])
    return is_kept


def _update_substitutions(lines: Sequence[Line], previous_texts: Mapping[Element, str | None]) -> None:
    """Rebuilds the `SUBS_CONTENT` of hyphenated words, and removes other substitutions of changed text."""
    strings = _get_string_texts(lines)
    changed_strings = {string for string, text in strings.items() if text != previous_texts.get(string)}
    stale_strings = set(changed_strings)
    for first, second in pairwise(strings):
        pair = {first, second}
        if (first.get("SUBS_TYPE"), second.get("SUBS_TYPE")) != ("HypPart1", "HypPart2"):
            continue
        prefix = first.get("CONTENT", "").rpartition(" ")[2].rstrip("".join(_HYPHENS))
        suffix = second.get("CONTENT", "").partition(" ")[0]
        if not prefix or not suffix:
            stale_strings |= pair
        elif pair & changed_strings:
            stale_strings -= pair
            for string in pair:
                string.set("SUBS_CONTENT", prefix + suffix)
    for string in stale_strings:
        etree.strip_attributes(string, "SUBS_TYPE", "SUBS_CONTENT")


def _merge_strings(line: Element, boxes: Sequence[WordBox], is_whole_line: bool) -> Element:
    """Merges adjacent `String` elements into the first, which gets their bounding box and their tags."""
    merged, *others = (box.element for box in boxes)
    if not others:
        return merged
    remove_elements([*merged.findall("{*}Shape"), *merged.findall("{*}Glyph")])
    etree.strip_attributes(merged, *BOX_ATTRIBUTES)
    if len(polygon := enclose_polygons([box.polygon for box in boxes])):
        merged.attrib.update(list(format_box(polygon).items()))
    elif is_whole_line:
        merged.attrib.update(list(_get_box_attributes(line).items()))
    _set_references(
        merged, "TAGREFS", [tag for box in boxes for tag in box.element.get("TAGREFS", "").split()]
    )
    if others[-1].get("SUBS_TYPE") == "HypPart1":
        merged.set("SUBS_TYPE", "HypPart1")
    inner_elements = list(line)[line.index(merged) + 1 : line.index(others[-1]) + 1]
    _remove_referenced_elements(inner_elements, line)
    return merged


def _remove_referenced_elements(elements: Sequence[Element], line: Element) -> None:
    """Removes descendants of `line`, and redirects `ReadingOrder` references to them to `line`."""
    removed_ids = {child.get("ID") for element in elements for child in element.iter("*")} - {None}
    remove_elements(elements)
    if not removed_ids:
        return
    for reference in line.getroottree().iterfind("{*}ReadingOrder//*[@REF]"):
        if not removed_ids.isdisjoint(ids := reference.get("REF", "").split()):
            line.set("ID", line_id := line.get("ID") or next(key for key in ids if key in removed_ids))
            _set_references(reference, "REF", [line_id if key in removed_ids else key for key in ids])


def _set_string_content(
    string: Element,
    text: str,
    confidence: float,
    character_confidences: Sequence[float],
    alternatives: list[str],
) -> None:
    if text != string.get("CONTENT"):
        _remove_referenced_elements(string.findall("{*}Glyph"), next(string.iterancestors()))
    remove_elements(string.findall("{*}ALTERNATIVE"))
    string.attrib.pop("CC", "")
    string.set("CONTENT", text)
    string.set("WC", f"{confidence:.4f}")
    if text:  # CC ranges from 0 (highest confidence) to 9 (lowest)
        string.set("CC", " ".join(str(round(9 * (1 - value))) for value in character_confidences))
    unique_alternatives = dict.fromkeys(alternative for alternative in alternatives if alternative != text)
    for index, alternative in enumerate(unique_alternatives, len(string.findall("{*}Shape"))):
        add_child(string, "ALTERNATIVE", index, PURPOSE="n-best").text = alternative


def _set_unread_marker(line: Element, is_unread: bool) -> None:
    """Adds or removes the marker. It is on the strings, since a line's `TAGREFS` is imported as its type."""
    root = line.getroottree().getroot()
    tags = root.find("{*}Tags")
    if tags is None and get_major_version(root) < 3:  # tags were added in 2.1, which has the namespace of 2.0
        set_unread_comment(line, is_unread)
        return
    if is_unread and root.find(f"{{*}}Tags/*[@ID='{_UNREAD_TAG_ID}']") is None:
        if tags is None:
            tags = add_child(
                root, "Tags", root.index(next(root.iterchildren("{*}ReadingOrder", "{*}Layout")))
            )
        add_child(tags, "OtherTag", ID=_UNREAD_TAG_ID, LABEL=UNREAD_MARKER)
    for string in line.iterfind("{*}String"):
        tag_ids = [tag_id for tag_id in string.get("TAGREFS", "").split() if tag_id != _UNREAD_TAG_ID]
        _set_references(string, "TAGREFS", tag_ids + [_UNREAD_TAG_ID] * is_unread)


def _set_references(element: Element, name: str, ids: Sequence[str]) -> None:
    if ids:
        element.set(name, " ".join(dict.fromkeys(ids)))
    else:
        element.attrib.pop(name, "")


def _get_box_attributes(element: Element) -> dict[str, str]:
    return {name: value for name in BOX_ATTRIBUTES if (value := element.get(name)) is not None}
