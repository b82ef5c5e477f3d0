"""Composes a register page from real handwriting, with the grid and the lines as its labels."""

from collections.abc import Sequence
from itertools import accumulate
from random import Random

from PIL import ImageFont

from core_jax.io.fonts import open_font
from gap_jax import Cell
from gap_jax.data.render.phrases import generate_heading
from ngi_jax import DetectedLine
from register_jax.training.canvas import Canvas
from register_jax.training.form import Column, sample_form
from register_jax.training.ink_pieces import HEIGHT, Ink, InkSource, cut_text, draw_ditto_mark, join_digits
from register_jax.training.labeled_page import LabeledLine, LabeledPage

_MARGIN, _MAX_BODY_HEIGHT = 4, 36  # in line spacings


def compose_page(source: InkSource, font_paths: Sequence[str | None], seed: int) -> LabeledPage:
    """Returns a page that depends only on the arguments. None in `font_paths` is Pillow's default font."""
    return _Composer(source, font_paths, Random(seed)).compose_page()


class _Composer:
    def __init__(self, source: InkSource, font_paths: Sequence[str | None], rng: Random) -> None:
        self._rng, self._form = rng, sample_form(rng)
        self._spacing = spacing = rng.uniform(24, 32)
        self._writer, self._digits = source.sample_writer(rng), source.sample_digits(rng)
        self._font_path, self._scale = rng.choice(font_paths), rng.uniform(0.75, 1.3) * spacing / HEIGHT
        self._is_dash_ditto, self._rule_level = rng.random() < 0.3, rng.randint(60, 255)
        widths = (column.width * spacing for column in self._form.columns)
        self._xs, self._ys = list(accumulate(widths, initial=_MARGIN * spacing)), [_MARGIN * spacing]
        size = round(self._xs[-1] + _MARGIN * spacing), round((_MAX_BODY_HEIGHT + 30) * spacing)
        self._canvas = Canvas(size, self._scale * HEIGHT)
        self._lines: dict[Cell | None, list[DetectedLine]] = {None: []}

    def compose_page(self) -> LabeledPage:
        rng, form, spacing = self._rng, self._form, self._spacing
        rule_tops = self._draw_header() if form.header != "none" else [self._ys[0]] * len(self._xs)
        header_rows = len(self._ys) - 1
        body_end = (
            self._ys[-1]
            + rng.choice([rng.uniform(3, 12), *[rng.uniform(12, _MAX_BODY_HEIGHT)] * 3]) * spacing
        )
        while self._ys[-1] < body_end or len(self._ys) < header_rows + 3:
            self._draw_row(is_first=len(self._ys) == header_rows + 1)
        if form.has_vertical_rules:
            has_frame = rng.random() < 0.7
            for index, (x, top) in enumerate(zip(self._xs, rule_tops, strict=True)):
                if has_frame or 0 < index < len(form.columns):
                    bottom = self._ys[-1] + spacing * (form.horizontal_rules != "row")
                    self._canvas.draw_rule((x, top), (x, bottom), self._rule_level, rng.choice([1, 1, 2]))
        self._draw_surroundings()
        image = self._canvas.render_page(round(self._ys[-1] + _MARGIN * spacing), rng)
        lines = {cell: [LabeledLine(line) for line in lines] for cell, lines in self._lines.items()}
        return LabeledPage(image, header_rows, lines)

    def _draw_header(self) -> list[float]:
        """Returns the y at which each vertical rule starts."""
        rng, xs, top, count = self._rng, self._xs, self._ys[0], len(self._form.columns)
        if self._form.header == "written":
            for index, column in enumerate(self._form.columns):
                ink = self._cut_text(rng.uniform(0.5, 1) * self._get_room(column))
                self._write_line(Cell(0, index), ink, 0.5, top + 0.85 * self._spacing)
            self._close_row(top + rng.uniform(1.2, 2) * self._spacing, rng.random() < 0.7)
            return [top] * len(xs)

        size, groups, start = rng.uniform(0.42, 0.7) * self._spacing, [], rng.randint(0, 2)
        while start + 2 <= count and rng.random() < 0.4:
            groups.append(range(start, min(start + rng.randint(2, 3), count)))
            start = groups[-1].stop + rng.randint(0, 3)
        middle = top + bool(groups) * rng.uniform(2, 3.4) * size
        bottom = middle + rng.uniform(2, 6) * size
        self._canvas.draw_rule((xs[0], top), (xs[-1], top), self._rule_level * (rng.random() < 0.8), 2)
        rule_tops = [top] * len(xs)
        for group in groups:
            self._print_cell(Cell(0, group.start, 1, len(group)), top, middle, size)
            self._canvas.draw_rule((xs[group.start], middle), (xs[group.stop], middle), self._rule_level)
            rule_tops[group.start + 1 : group.stop] = [middle] * (len(group) - 1)
        for index in range(count):
            if any(index in group for group in groups):
                self._print_cell(Cell(1, index), middle, bottom, 0.85 * size)
            else:
                self._print_cell(Cell(0, index, 1 + bool(groups)), top, bottom, size)
        self._ys += [middle] * bool(groups)
        self._close_row(bottom, True)
        return rule_tops

    def _print_cell(self, cell: Cell, top: float, bottom: float, size: float) -> None:
        rng, (left, right) = self._rng, (self._xs[cell.column], self._xs[cell.column + cell.column_span])
        if right - left < 3 * size and bottom - top > 3.5 * size and rng.random() < 0.5:
            font = open_font(self._font_path, 0.85 * size)
            text = self._sample_heading(font, bottom - top - size)
            self._lines[cell] = [
                self._canvas.draw_print(text, font, (left + right) / 2, bottom - size / 2, True)
            ]
            return
        count = rng.randint(1, max(int((bottom - top) / (1.6 * size)), 1))
        self._lines[cell] = []
        for index in range(count):
            font = open_font(self._font_path, size * (rng.uniform(0.7, 1) if index else 1))
            text = self._sample_heading(font, rng.uniform(0.55, 0.95) * (right - left) - 4)
            baseline = top + (bottom - top) * (index + 0.6) / (count + 0.2) + 0.35 * size
            self._lines[cell].append(self._canvas.draw_print(text, font, (left + right) / 2, baseline))

    def _sample_heading(self, font: ImageFont.FreeTypeFont, max_width: float) -> str:
        text = " ".join(
            word for _ in range(self._rng.randint(1, 3)) for word in generate_heading(self._rng, 3).split()
        )
        text = text.upper() if self._rng.random() < 0.5 else text
        while len(text) > 1 and font.getlength(text) > max_width:
            text = text[: min(len(text) - 1, int(len(text) * max_width / font.getlength(text)) + 1)].strip()
        return text

    def _draw_row(self, is_first: bool) -> None:
        rng, form, spacing, row = self._rng, self._form, self._spacing, len(self._ys) - 1
        kinds = [column.kind for column in form.columns]
        main_index = kinds.index("entry") if "entry" in kinds else None
        line_count, top = rng.randint(*form.line_counts), self._ys[-1]
        # The end of the previous page's entry, or a heading such as a date, is alone in its row.
        is_alone = main_index is not None and rng.random() < (0.3 if is_first else 0.03)
        is_heading = is_alone and (not is_first or rng.random() < 0.5)
        counts = {}
        for index, column in enumerate(form.columns):
            if index == main_index:
                counts[index] = 1 if is_heading else line_count
            elif not is_alone and rng.random() < column.fill_probability:
                wraps = column.kind == "phrase" and rng.random() < (0.2 if line_count > 1 else 0.04)
                counts[index] = rng.randint(1, line_count) if column.kind == "entry" else 1 + wraps
        counts = counts or {0: 1}
        line_count = max(counts.values())
        gap = form.row_gap * spacing * (1 if form.horizontal_rules != "none" else rng.uniform(0.6, 1.4))
        gap = spacing * round(form.row_gap) if form.horizontal_rules == "line" else gap
        for index, count in counts.items():
            column = form.columns[index]
            first = top + gap / 2 + (0.75 + column.anchor * (line_count - count)) * spacing
            first += rng.gauss(0, 0.25 if column.anchor == 0.5 and line_count > count else 0.06) * spacing
            for position in range(count):
                cell, baseline = Cell(row, index), first + (position + rng.gauss(0, 0.03)) * spacing
                if is_heading:
                    self._write_line(
                        cell, self._cut_text(rng.uniform(0.3, 0.7) * self._get_room(column)), 0.5, baseline
                    )
                else:
                    self._write_cell_line(cell, column, position, count, baseline)
        bottom = top + gap + line_count * spacing
        if form.horizontal_rules == "line":
            for index in range(round((bottom - top) / spacing)):
                y = top + gap / 2 + (index + 0.85) * spacing
                self._canvas.draw_rule((self._xs[0], y), (self._xs[-1], y), self._rule_level // 3)
        self._close_row(bottom, form.horizontal_rules == "row")

    def _write_cell_line(
        self, cell: Cell, column: Column, position: int, count: int, baseline: float
    ) -> None:
        rng, room, is_last = self._rng, self._get_room(column), position == count - 1
        indent = 0.0
        if count == 1 and rng.random() < column.ditto_probability and cell.row > 0:
            self._write_line(cell, draw_ditto_mark(self._is_dash_ditto, rng), rng.uniform(0.2, 0.6), baseline)
            return
        if column.kind == "number":
            max_count = max(int(room / (0.36 * HEIGHT * self._scale)), 1)
            ink = join_digits(self._digits, min(rng.randint(max(max_count - 2, 1), max_count), 5), rng)
        elif column.kind == "entry":
            indent = max(self._form.indent if position == 0 else -self._form.indent, 0) * self._spacing
            ink = self._cut_text(
                (room - indent) * (rng.uniform(0.15, 1.1) if is_last else rng.uniform(1, 1.05))
            )
        else:
            overflows = self._form.has_vertical_rules and rng.random() < 0.05
            ink = self._cut_text(room * (1.25 if overflows else rng.uniform(0.45, 1.05) if is_last else 1))
        self._write_line(cell, ink, column.alignment, baseline, indent)

    def _write_line(self, cell: Cell, ink: Ink, alignment: float, baseline: float, indent: float = 0) -> None:
        rng, column = self._rng, self._form.columns[cell.column]
        scale = self._scale * rng.uniform(0.94, 1.06)
        left = self._xs[cell.column] + self._form.padding * self._spacing + indent
        left += (
            alignment * (self._get_room(column) - ink.shape[1] * scale) + rng.gauss(0, 0.1) * self._spacing
        )
        line = self._canvas.draw_writing(ink, left, baseline, scale, rng.uniform(0.75, 1))
        self._lines.setdefault(cell, []).append(line)

    def _draw_surroundings(self) -> None:
        """Draws a title, a page number, notes in the margins and a signature, each on some pages."""
        rng, spacing, (left, *_, right) = self._rng, self._spacing, self._xs
        top, bottom, outside = self._ys[0], self._ys[-1], self._lines[None]
        for baseline in top - rng.uniform(0.5, 1) * spacing, top - 2.2 * spacing:
            if rng.random() < 0.3:
                font = open_font(self._font_path, rng.uniform(0.5, 1) * spacing)
                text = self._sample_heading(font, 0.7 * (right - left))
                outside.append(self._canvas.draw_print(text, font, (left + right) / 2, baseline))
        notes = [(right - rng.uniform(0, 3) * spacing, top - rng.uniform(1.5, 2.5) * spacing, 1.5)] * (
            rng.random() < 0.4
        )
        notes += [(rng.uniform(left, (left + right) / 2), bottom + 2.5 * spacing, 5.0)] * (
            rng.random() < 0.15
        )
        if self._form.has_vertical_rules and rng.random() < 0.2:
            x = rng.choice([left - 3 * spacing, right + spacing / 2])
            notes += [(x, y + spacing, 2.2) for y in rng.sample(self._ys[:-1], rng.randint(1, 2))]
        for x, baseline, width in notes:
            outside.append(
                self._canvas.draw_writing(self._cut_text(width * spacing), x, baseline, self._scale, 0.8)
            )

    def _close_row(self, bottom: float, is_ruled: bool) -> None:
        self._ys.append(bottom)
        if is_ruled:
            self._canvas.draw_rule((self._xs[0], bottom), (self._xs[-1], bottom), self._rule_level)

    def _get_room(self, column: Column) -> float:
        return max(column.width - 2 * self._form.padding, 0.5) * self._spacing

    def _cut_text(self, width: float) -> Ink:
        return cut_text(self._writer, width / self._scale, self._rng)
