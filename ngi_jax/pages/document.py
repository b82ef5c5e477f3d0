"""An ALTO or PAGE document: parsed without entity expansion, and serialized with only its text changed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from lxml import etree

from ngi_jax.pages import alto, alto_text, page_text, page_xml
from ngi_jax.pages.grid import Grid, insert_grid
from ngi_jax.pages.layout import Element, Layout, deduplicate_ids, enclose_polygons
from ngi_jax.prediction import Correction, Reading

FORMATS = {"alto": alto, "page": page_xml}
_TEXT_WRITERS = {"alto": alto_text.write_predictions, "page": page_text.write_predictions}
_CORRECTION_WRITERS = {"alto": alto_text.write_corrections, "page": page_text.write_corrections}
_FORMAT_BY_ROOT_TAG = {module.ROOT_TAG: name for name, module in FORMATS.items()}
# Matches a character that is invalid in an XML ID, or the position before an invalid first character.
_INVALID_ID_PATTERN = re.compile(r"[^\w.-]|^(?=[\d.-])", re.ASCII)


class UnsupportedXmlError(ValueError):
    """The XML is well-formed but neither ALTO nor PAGE, such as the METS file of an export."""


class Document:
    """An XML tree and its parsed layout.

    Attributes:
        root: the root element.
        format: "alto" or "page".
        layout: the page layout, whose lines refer to elements of the tree.
    """

    def __init__(self, root: Element) -> None:
        if (tag := etree.QName(root).localname) not in _FORMAT_BY_ROOT_TAG:
            raise UnsupportedXmlError(
                f"the root element <{tag}> is neither ALTO nor PAGE; pass the directory of the export"
            )
        dtd = root.getroottree().docinfo.internalDTD
        if dtd is not None and dtd.entities():  # type: ignore[attr-defined]
            raise ValueError("the file declares XML entities, which are not supported; expand them first")
        self.root = root
        self.format = _FORMAT_BY_ROOT_TAG[tag]
        self.layout: Layout = FORMATS[self.format].parse_layout(root).fill_missing_fields()

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Parses the content of an XML file.

        Raises:
            UnsupportedXmlError: if the root element is neither ALTO nor PAGE.
            ValueError: if the XML is malformed, declares entities, or does not describe one page.
        """
        parser = etree.XMLParser(resolve_entities=False, no_network=True, strip_cdata=False)
        try:
            return cls(etree.fromstring(content, parser))
        except etree.XMLSyntaxError as error:
            raise ValueError(f"the XML is malformed ({error.msg})") from error

    @classmethod
    def build(cls, layout: Layout, format_name: str) -> Self:
        """Creates a document from a layout.

        Args:
            layout: layout in pixel coordinates, with `size` set.
            format_name: "alto" or "page".
        """
        original_ids = [line.id for line in layout.lines] + [region.id for region in layout.regions]
        ids = deduplicate_ids((_INVALID_ID_PATTERN.sub("_", value) for value in original_ids), "region")
        layout = layout.replace_lines(replace(line, id=next(ids)) for line in layout.lines)
        regions = []
        for region, region_id in zip(layout.regions, ids, strict=True):
            line_polygons = [line.polygon for line in region.lines if len(line.polygon)]
            polygon = region.polygon if len(region.polygon) else enclose_polygons(line_polygons)
            regions.append(replace(region, id=region_id, polygon=polygon))
        assert layout.size
        width, height = (str(round(extent)) for extent in layout.size)
        root = FORMATS[format_name].build_document(replace(layout, regions=regions), width, height)
        etree.indent(root)
        return cls(root)

    @property
    def has_table_cells(self) -> bool:
        return next(self.root.iter("{*}TableCell", "{*}TableCellRole"), None) is not None

    def serialize_with_predictions(
        self, predictions: Sequence[Reading | None], grid: Grid | None = None
    ) -> bytes:
        """Writes predictions into the tree, in place, and serializes it.

        Args:
            predictions: one per line of `layout`. None empties the line and marks it as not read.
            grid: tables to arrange the lines in, for a document that `build` created. ALTO omits them.

        Returns:
            The UTF-8 encoded XML.
        """
        _TEXT_WRITERS[self.format](self.layout.lines, predictions)
        return self._serialize(grid)

    def serialize_with_corrections(
        self, corrections: Mapping[int, Correction], grid: Grid | None = None
    ) -> bytes:
        """Like `serialize_with_predictions`, but changes only the line indices in `corrections`."""
        _CORRECTION_WRITERS[self.format](self.layout.lines, corrections)
        return self._serialize(grid)

    def _serialize(self, grid: Grid | None) -> bytes:
        if grid and grid.tables and self.format == "page":
            insert_grid(self.root, self.layout.lines, grid)
        tree = self.root.getroottree()
        standalone = ' standalone="yes"' * bool(tree.docinfo.standalone)
        body = etree.tostring(tree, encoding="unicode")
        return f'<?xml version="1.0" encoding="UTF-8"{standalone}?>\n{body}\n'.encode()
