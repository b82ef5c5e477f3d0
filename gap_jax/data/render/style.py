"""The visual style of a table. Lengths are in font sizes, and gray levels are from 0 (black) to 255."""

from dataclasses import dataclass
from random import Random

GENRE_WEIGHTS = {"scientific": 42, "financial": 22, "government": 16, "spreadsheet": 9, "web": 11}

# Per genre, the weights of: a full grid; rules between rows; booktabs; no rules; rules between columns.
_RULING_WEIGHTS = {
    "scientific": (10, 14, 68, 4, 4),
    "financial": (4, 12, 14, 68, 2),
    "government": (50, 8, 14, 4, 24),
    "spreadsheet": (82, 4, 2, 12, 0),
    "web": (52, 28, 6, 14, 0),
}


@dataclass(frozen=True)
class TableStyle:
    # Rules
    top_and_bottom: bool
    sides: bool
    under_header: bool
    under_spans: bool  # an inset rule under each spanning header
    under_headings: bool  # an inset rule under each column header
    between_rows: bool
    between_groups: bool
    between_columns: bool
    after_stub: bool
    around_totals: bool
    rule_gray: int
    thick_outer_rules: bool  # the outer rules are twice as thick
    # Gray levels
    page_background: int
    text_gray: int
    header_background: int | None
    section_background: int | None
    stripe_background: int | None
    # Font faces
    header_face: str
    section_face: str
    stub_face: str
    total_face: str
    # Alignment: 0 is left or top, 0.5 the middle and 1 right or bottom
    text_align: float
    number_align: float | None  # None aligns decimal points
    header_align: float | None  # None uses the column's alignment
    section_align: float
    body_valign: float
    header_valign: float
    span_valign: float
    # Spacing
    gap: float  # between columns, in addition to one space
    padding: float  # between rows
    header_padding: float
    group_padding: float
    leading: float
    indent: float
    hanging_indent: float
    page_width: float
    header_width: float  # headers wrap at the larger of this and the column width
    stretch: str  # none, even, equal, stub or uneven
    separate_currency: bool
    leader: str
    boxed_leaders: bool
    tight_boxes: bool  # boxes bound the glyphs, as in OCR output, instead of the line height, as in PDFs
    rotated_headers: bool = False  # the headers of single data columns read from the bottom up

    @property
    def shows_row_spans(self) -> bool:
        """Whether a row-spanning cell is distinguishable from a cell above empty cells."""
        return self.between_rows or self.span_valign == 0.5


def sample_style(rng: Random, genre: str) -> TableStyle:
    def draw_bernoulli(probability: float) -> bool:
        return rng.random() < probability

    def draw_choice[T](*options: T) -> T:
        return rng.choice(options)

    ruling = rng.choices(["grid", "rows", "booktabs", "none", "columns"], _RULING_WEIGHTS[genre])[0]
    is_financial, is_spreadsheet, is_on_screen = (
        genre == "financial",
        genre == "spreadsheet",
        genre in ("spreadsheet", "web"),
    )
    between_rows, between_columns = ruling in ("grid", "rows"), ruling in ("grid", "columns")
    under_headings = not between_columns and draw_bernoulli(0.75 if is_financial else 0.04)
    under_header = between_rows or (ruling != "none" and not under_headings) or draw_bernoulli(0.2)
    under_spans = not between_columns and (under_headings or draw_bernoulli(0.7))
    header_background = None
    if draw_bernoulli(0.6 if is_on_screen else 0.12 if is_financial else 0.25):
        header_background = rng.randint(20, 115) if draw_bernoulli(0.35) else rng.randint(175, 240)
    is_header_delimited = header_background is not None or (
        not between_rows and (under_header or under_headings)
    )
    body_valign = (
        draw_choice(0, 0, 0.5, 0.5, 1) if between_rows or is_on_screen else draw_choice(0, 0, 0, 0, 0.5, 1)
    )
    body_valign = 1 if (is_financial or is_spreadsheet) and draw_bernoulli(0.7) else body_valign
    padding = rng.uniform(0.2, 1.1) if between_rows else draw_choice(0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.9)
    return TableStyle(
        top_and_bottom=ruling != "none" and draw_bernoulli(0.4 if is_financial else 0.95),
        sides=draw_bernoulli(0.85 if between_columns else 0.05),
        under_header=under_header,
        under_spans=under_spans,
        under_headings=under_headings,
        between_rows=between_rows,
        between_groups=draw_bernoulli(0.15),
        between_columns=between_columns,
        after_stub=ruling == "booktabs" and draw_bernoulli(0.06),
        around_totals=draw_bernoulli(0.9 if is_financial else 0.4),
        rule_gray=rng.randint(130, 215)
        if draw_bernoulli(0.7 if is_on_screen else 0.25)
        else rng.randint(0, 90),
        thick_outer_rules=draw_bernoulli(0.25),
        page_background=255 if draw_bernoulli(0.85) else rng.randint(225, 252),
        text_gray=draw_choice(0, 0, 0, 25, 50),
        header_background=header_background,
        section_background=rng.randint(190, 240) if draw_bernoulli(0.15) else None,
        stripe_background=rng.randint(205, 245) if draw_bernoulli(0.35 if is_financial else 0.15) else None,
        header_face=draw_choice("bold", "bold", "bold", "regular", "regular", "italic")
        if is_header_delimited or draw_bernoulli(0.25)
        else "bold",
        section_face=draw_choice("bold", "bold", "italic", "regular", "regular"),
        stub_face="bold" if draw_bernoulli(0.1) else "italic" if draw_bernoulli(0.04) else "regular",
        total_face=draw_choice("bold", "regular"),
        text_align=0.5 if not is_financial and draw_bernoulli(0.18) else 1 if draw_bernoulli(0.02) else 0,
        number_align=draw_choice(1, None)
        if is_financial
        else 1
        if is_spreadsheet
        else draw_choice(0, 0, 0.5, 0.5, 1, 1, None),
        header_align=draw_choice(0.5, 0.5, None)
        if is_financial or between_columns
        else draw_choice(0.5, None, None, None),
        section_align=0.5 if draw_bernoulli(0.15) and not is_financial else 0,
        body_valign=body_valign,
        header_valign=1 if is_financial else draw_choice(0, 0, 0.5, 1),
        span_valign=draw_choice(0, 0.5, 0.5) if between_rows else draw_choice(0, 0, 0, 0.5),
        gap=rng.uniform(0.2, 0.6)
        if draw_bernoulli(0.6 if is_spreadsheet else 0.2)
        else rng.uniform(0.6, 2.6),
        padding=padding,
        header_padding=max(padding, rng.uniform(0.2, 1.2)),
        group_padding=rng.uniform(0.4, 1.2) if not between_rows and draw_bernoulli(0.25) else 0,
        leading=rng.uniform(1.1, 1.35),
        indent=rng.uniform(0.6, 1.8),
        hanging_indent=rng.uniform(0.5, 1.2) if draw_bernoulli(0.5 if is_financial else 0.2) else 0,
        page_width=rng.uniform(32, 80),
        header_width=draw_choice(0, 4, 6, 9, 14, 25),
        stretch=draw_choice("stub", "stub", "none")
        if is_financial
        else draw_choice("none", "none", "even", "equal", "uneven"),
        separate_currency=draw_bernoulli(0.8),
        leader=draw_choice(".", ". ")
        if not between_rows and genre in ("financial", "government") and draw_bernoulli(0.3)
        else "",
        boxed_leaders=draw_bernoulli(0.5),
        tight_boxes=draw_bernoulli(0.15),
    )
