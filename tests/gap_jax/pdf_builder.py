"""Builds PDF reports with a text layer. Coordinates are points from the top left of an upright page."""

import pikepdf

WIDTH, HEIGHT = 612, 792
HEADER = ["Depot", "Crates", "Weight", "Cost"]
_SENTENCE = (
    "The harvest of the first season was smaller than the farmers had hoped, because the rain came late and"
)


def create_rows(count, start=0):
    return [
        [
            f"Site {chr(65 + index % 26)}",
            str(147 + 31 * index),
            f"{12.3 + 7 * index:.1f}",
            f"{7220.39 + 113 * index:,.2f}",
        ]
        for index in range(start, start + count)
    ]


def draw_text(x, y, text, size=10):
    escaped = text.replace("(", r"\(").replace(")", r"\)")
    return f"BT /F {size} Tf {x} {HEIGHT - y} Td ({escaped}) Tj ET\n"


def draw_prose(top, line_count):
    words = _SENTENCE.split()
    return "".join(
        draw_text(72, top + 13 * index, " ".join(words[5 * index % 17 :] + words[: 5 * index % 17]))
        for index in range(line_count)
    )


def draw_rows(top, rows):
    """Draws a fully ruled table with rows of 18 points and columns of 110 points."""
    right, bottom = 72 + 110 * len(rows[0]), top + 18 * len(rows)
    rules = [f"72 {HEIGHT - y} m {right} {HEIGHT - y} l S\n" for y in range(top, bottom + 1, 18)]
    rules += [f"{x} {HEIGHT - top} m {x} {HEIGHT - bottom} l S\n" for x in range(72, right + 1, 110)]
    texts = (
        draw_text(78 + 110 * column, top + 13 + 18 * row, text)
        for row, row_texts in enumerate(rows)
        for column, text in enumerate(row_texts)
    )
    return "0.5 w\n" + "".join(rules) + "".join(texts)


def save_pdf(path, contents, rotation=0, crop_box=None):
    """Writes one page per content stream, with the `/Rotate` entry `rotation`."""
    with pikepdf.new() as pdf:
        font = pikepdf.Dictionary(
            Type=pikepdf.Name.Font, Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Helvetica
        )
        for content in contents:
            page = pdf.add_blank_page(page_size=(WIDTH, HEIGHT))
            page.Resources = pikepdf.Dictionary(Font=pikepdf.Dictionary(F=font))
            page.Contents, page.Rotate = pdf.make_stream(content.encode("latin-1")), rotation
            page.CropBox = crop_box or page.MediaBox
        pdf.save(path)
    return path
