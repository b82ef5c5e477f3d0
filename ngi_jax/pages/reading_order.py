"""Sorts the regions and lines of an ALTO or PAGE page into reading order."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from ngi_jax.pages.layout import Element, get_tag_name, parse_custom_property, parse_floats

type RegionElements = tuple[Element, list[Element]]  # a region and its consecutive lines


def sort_alto_regions(page: Element) -> list[RegionElements]:
    """Sorts by `ReadingOrder`, then by `IDNEXT`, then by file order."""
    references = page.getroottree().iterfind("{*}ReadingOrder//*[@REF]")
    ordered_ids = (element_id for reference in references for element_id in reference.get("REF", "").split())
    return _sort_and_group(list(_follow_next_ids(page)), ordered_ids, "ID")


def sort_page_regions(page: Element) -> list[RegionElements]:
    """Sorts by `ReadingOrder`, then by the index among siblings, then by file order."""
    ordered_ids = _iter_region_references(page.find("{*}ReadingOrder"))
    return _sort_and_group(list(_iter_by_sibling_index(page)), ordered_ids, "id")


def get_index(element: Element) -> float:
    """Returns the `index` attribute of a PAGE element, or 0."""
    return (parse_floats(element.get("index")) or [0])[0]


def _sort_and_group(
    elements: list[Element], ordered_ids: Iterable[str], id_name: str
) -> list[RegionElements]:
    """Sorts regions and lines stably by their first reference in `ordered_ids`. Unreferenced ones are last.

    A line is ranked by a reference to itself or its words, or else to its nearest ancestor.
    """
    ranks = {element_id: rank for rank, element_id in enumerate(dict.fromkeys(ordered_ids))}

    def iter_ranks(candidates: Iterable[Element]) -> Iterator[int]:
        return (ranks[key] for candidate in candidates if (key := candidate.get(id_name, "")) in ranks)

    def get_rank(element: Element) -> int:
        inherited_rank = next(iter_ranks(element.iterancestors()), len(ranks))
        return min(iter_ranks(element.iter("*")), default=inherited_rank)

    # A region with lines is represented by them, since a reading order may interleave the lines of regions.
    items = [element for element in elements if element.find("{*}TextLine") is None]
    groups = groupby(
        sorted(items, key=get_rank) if ranks else items,
        lambda element: element.getparent() if _is_line(element) else element,
    )
    return [(region, list(filter(_is_line, members))) for region, members in groups if region is not None]


def _is_line(element: Element) -> bool:
    return get_tag_name(element) == "TextLine"


def _follow_next_ids(page: Element) -> Iterator[Element]:
    """Yields ALTO blocks and lines depth-first, with the target of an `IDNEXT` after its source."""
    tags = ("{*}TextBlock", "{*}ComposedBlock", "{*}Illustration", "{*}GraphicalElement", "{*}TextLine")
    elements = list(page.iter(*tags))
    element_by_id = {element_id: element for element in elements if (element_id := element.get("ID"))}
    successors = {
        element: successor
        for element in elements
        if (successor := element_by_id.get(element.get("IDNEXT", "").strip(), element)) is not element
    }
    targets, visited = set(successors.values()), set()
    roots = [element for element in elements if next(element.iterancestors(*tags), None) is None]
    # `elements` is a second pass, for the blocks of a cycle, in which every block is a target.
    stack = [*(root for root in roots if root not in targets), *elements][::-1]
    while stack:
        if (element := stack.pop()) not in visited:
            visited.add(element)
            yield element
            if element in successors:
                stack.append(successors[element])
            stack += [child for child in element.iterchildren(*tags) if child not in targets][::-1]


def _iter_by_sibling_index(parent: Element) -> Iterator[Element]:
    """Yields PAGE regions and lines depth-first. Siblings are sorted if all those with text have an index."""
    children = [
        child
        for child in parent.iterfind("*")
        if get_tag_name(child).endswith(("Region", "TableCell", "TextLine"))
    ]
    indices = {
        child: values[0]
        for child in children
        if (
            values := parse_floats(
                child.get("index") or parse_custom_property(child, "readingOrder", "index")
            )
        )
    }
    if all(child in indices or next(child.iter("{*}TextLine"), None) is None for child in children):
        children.sort(key=lambda child: indices.get(child, float("inf")))
    for child in children:
        yield child
        if not _is_line(child):
            yield from _iter_by_sibling_index(child)


def _iter_region_references(group: Element | None) -> Iterator[str]:
    for member in sorted([] if group is None else group.iterfind("*"), key=get_index):
        if region_id := member.get("regionRef"):
            yield region_id
        yield from _iter_region_references(member)
