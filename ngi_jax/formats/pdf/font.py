"""The font of the text layer. It has one inkless glyph, and its character codes are UTF-16 code units."""

import io
import zlib
from functools import cache

import pikepdf
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pikepdf import Dictionary, Name

FONT_NAME = "NgiJaxInvisible"
UNITS_PER_EM, ADVANCE, ASCENT, DESCENT = 1000, 500, 750, -250

_RANGES_PER_BLOCK = 64  # a block of a CMap has at most 100 entries


def add_font(pdf: pikepdf.Pdf) -> pikepdf.Object:
    """Embeds the font in `pdf`, and returns its dictionary."""
    descriptor = Dictionary(
        Type=Name.FontDescriptor,
        FontName=Name(f"/{FONT_NAME}"),
        Flags=5,  # fixed pitch and symbolic
        FontBBox=[0, DESCENT, ADVANCE, ASCENT],
        ItalicAngle=0,
        Ascent=ASCENT,
        Descent=DESCENT,
        CapHeight=ASCENT,
        StemV=80,
        FontFile2=pdf.make_stream(_build_true_type_font(), Length1=len(_build_true_type_font())),
    )
    cid_font = Dictionary(
        Type=Name.Font,
        Subtype=Name.CIDFontType2,
        BaseFont=descriptor.FontName,
        CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
        FontDescriptor=pdf.make_indirect(descriptor),
        DW=ADVANCE,
        CIDToGIDMap=pdf.make_stream(zlib.compress(b"\0\1" * 0x10000), Filter=Name.FlateDecode),
    )
    font = Dictionary(
        Type=Name.Font,
        Subtype=Name.Type0,
        BaseFont=descriptor.FontName,
        Encoding=Name("/Identity-H"),
        DescendantFonts=[pdf.make_indirect(cid_font)],
        ToUnicode=pdf.make_stream(_build_unicode_map()),
    )
    return pdf.make_indirect(font)


@cache
def _build_true_type_font() -> bytes:
    # Viewers derive a selection from the glyph's bounds, and some draw the selected glyphs. A diagonal has
    # bounds, but no area.
    pen = TTGlyphPen(None)
    pen.moveTo((0, DESCENT))
    pen.lineTo((ADVANCE, ASCENT))
    pen.closePath()
    glyphs = {".notdef": TTGlyphPen(None).glyph(), "invisible": pen.glyph()}
    builder = FontBuilder(UNITS_PER_EM)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (ADVANCE, 0)))
    builder.setupHorizontalHeader(ascent=ASCENT, descent=DESCENT)
    builder.setupNameTable({"familyName": FONT_NAME, "styleName": "Regular", "psName": FONT_NAME})
    builder.setupPost()
    builder.save(file := io.BytesIO())
    return file.getvalue()


@cache
def _build_unicode_map() -> bytes:
    """Returns the identity CMap. Only the last byte may vary within one of its ranges."""
    ranges = [f"<{byte:02X}00> <{byte:02X}FF> <{byte:02X}00>" for byte in range(256)]
    lines = [
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap",
        "/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def",
        "/CMapName /Adobe-Identity-UCS def /CMapType 2 def",
        "1 begincodespacerange <0000> <FFFF> endcodespacerange",
    ]
    for start in range(0, len(ranges), _RANGES_PER_BLOCK):
        lines += [
            f"{_RANGES_PER_BLOCK} beginbfrange",
            *ranges[start : start + _RANGES_PER_BLOCK],
            "endbfrange",
        ]
    return "\n".join([*lines, "endcmap CMapName currentdict /CMap defineresource pop end end"]).encode()
