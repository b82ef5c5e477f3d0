"""Clutter around the text of a crop: form captions, ruled lines, boxes, partial neighbors and specks."""

import random
from collections.abc import Callable, Sequence

from PIL import Image, ImageChops, ImageDraw

from ngi_jax.synthetic.distortions import crop_to_foreground
from ngi_jax.synthetic.fonts import Font

_CAPTIONS = (
    *("Name", "Surname", "First name", "Last name", "Date", "Date of birth", "Address", "Town", "Occupation"),
    *("Nom", "Prénom", "Prenom", "Né le", "Date de naissance", "Adresse", "Ville", "Profession", "Commune"),
    *("Vorname", "Nachname", "Geburtsdatum", "Geburtsort", "Wohnort", "Datum", "Beruf", "Ort", "Signature"),
)


class _Canvas:
    """A white image with the text at (`left`, `top`), and a crop window that grows as clutter is added."""

    def __init__(self, text_image: Image.Image, rng: random.Random) -> None:
        self.unit = min(text_image.height, 40)  # approximately the cap height
        self.left, self.top = 14 * self.unit, 3 * self.unit
        self.right, self.bottom = self.left + text_image.width, self.top + text_image.height
        self.image = Image.new("L", (self.right + 6 * self.unit, self.bottom + 3 * self.unit), 255)
        self.image.paste(text_image, (self.left, self.top))
        self.window = [
            edge + sign * rng.uniform(0.05, max_margin) * self.unit
            for edge, sign, max_margin in (
                (self.left, -1, 0.8),
                (self.top, -1, 0.4),
                (self.right, 1, 2.5),
                (self.bottom, 1, 0.4),
            )
        ]

    def paste_image(self, patch: Image.Image, left: float, top: float) -> None:
        box = round(left), round(top), round(left) + patch.width, round(top) + patch.height
        self.image.paste(ImageChops.darker(self.image.crop(box), patch), box)

    def extend_window(self, x: float, y: float) -> None:
        left, top, right, bottom = self.window
        self.window = [max(min(left, x), 0), max(min(top, y), 0), max(right, x), max(bottom, y)]

    def crop_to_window(self) -> Image.Image:
        left, top, right, bottom = map(round, self.window)
        return self.image.crop((left, top, min(right, self.image.width), min(bottom, self.image.height)))


def surround_with_clutter(
    text_image: Image.Image,
    rng: random.Random,
    render_distractor: Callable[[], Image.Image],
    print_fonts: Sequence[Font],
    words: Sequence[str],
    is_form_field: bool,
) -> Image.Image:
    """Adds random content that is not part of the label around `text_image`.

    Args:
        text_image: dark text on white.
        rng: the source of all random values.
        render_distractor: returns an image of unrelated handwriting.
        print_fonts: the fonts for captions.
        words: additional caption texts.
        is_form_field: whether to add captions and boxes.

    Returns:
        A grayscale crop that contains all of the text.
    """
    canvas, font = _Canvas(crop_to_foreground(text_image), rng), rng.choice(print_fonts)
    size = canvas.unit * rng.uniform(0.5, 1.15)

    def render_caption(suffix: str = "") -> Image.Image:
        caption = rng.choice(_CAPTIONS if rng.random() < 0.7 else words).capitalize()
        patch = crop_to_foreground(
            font.draw_text((caption.upper() if rng.random() < 0.6 else caption) + suffix, rng)
        )
        return patch.resize((max(1, round(patch.width * size / 30)), max(1, round(patch.height * size / 30))))

    def render_neighbor() -> Image.Image:
        return (
            render_caption()
            if is_form_field and rng.random() < 0.6
            else crop_to_foreground(render_distractor())
        )

    top = float(canvas.top)
    if is_form_field and (position_draw := rng.random()) < 0.4:
        caption = render_caption(rng.choice([":", " :"]))
        left = canvas.left - caption.width - canvas.unit * rng.uniform(0.3, 2.2)
        caption_top = (canvas.top + canvas.bottom - caption.height) / 2 + rng.gauss(0, 0.12) * canvas.unit
        canvas.paste_image(caption, left, caption_top)
        canvas.extend_window(left + canvas.unit * rng.uniform(-0.8, 0.6), caption_top - 1)
        canvas.extend_window(canvas.left, caption_top + caption.height + 1)
    elif is_form_field and position_draw < 0.75:
        caption = render_caption(rng.choice(["", "", ":"]))
        top -= caption.height + canvas.unit * rng.uniform(0.15, 1)
        canvas.paste_image(caption, left := canvas.left - canvas.unit * rng.uniform(-0.4, 1.2), top)
        canvas.extend_window(left - 2, top - 2)
        canvas.extend_window(left + caption.width + 2, top)

    for is_above in (True, False):
        if rng.random() < (0.3 if is_form_field else 0.55):
            _add_partial_line(canvas, rng, render_neighbor, top if is_above else None, is_form_field)
    _draw_marks(canvas, rng, is_form_field)
    if is_form_field and rng.random() < 0.2:  # the end of rotated text, or of the previous field
        patch = render_neighbor().rotate(rng.choice([90, 270]), expand=True)
        canvas.window[0] = max(canvas.window[0] - 0.4 * patch.width, 0)
        edge = canvas.window[0] - patch.width * rng.uniform(0.1, 0.7)
        canvas.paste_image(patch, edge, canvas.top - rng.uniform(0, patch.height))
    return canvas.crop_to_window()


def _add_partial_line(
    canvas: _Canvas,
    rng: random.Random,
    render_patch: Callable[[], Image.Image],
    upper_edge: float | None,
    is_form_field: bool,
) -> None:
    """Adds the bottom of a line above `upper_edge`, or if that is None, the top of a line below the text.

    Outside form fields, the line may overlap the text.
    """
    gap = canvas.unit * (rng.uniform(0.1, 0.9) if is_form_field else rng.uniform(-0.3, 0.3))
    visible_height = canvas.unit * rng.uniform(0.15, 0.75 if is_form_field else 0.5)
    x = canvas.window[0] + canvas.unit * rng.uniform(-1, 2)
    for _ in range(rng.randint(1, 3)):
        patch = render_patch()
        canvas.paste_image(
            patch, x, canvas.bottom + gap if upper_edge is None else upper_edge - gap - patch.height
        )
        x += patch.width + canvas.unit * rng.uniform(0.3, 2)
        visible_height = min(visible_height, 0.8 * patch.height)
    canvas.extend_window(
        canvas.left,
        canvas.bottom + gap + visible_height if upper_edge is None else upper_edge - gap - visible_height,
    )


def _draw_marks(canvas: _Canvas, rng: random.Random, is_form_field: bool) -> None:
    image_draw, gray_level, line_width = ImageDraw.Draw(canvas.image), rng.randint(0, 170), rng.randint(1, 2)
    left, top, right, bottom = canvas.window
    if rng.random() < 0.3:
        y, slope = min(canvas.bottom + canvas.unit * rng.uniform(-0.3, 0.3), bottom - 1), rng.gauss(0, 0.006)
        dash_length, period = rng.choice([(right, right), (right, right), (1, rng.uniform(5, 10)), (6, 11)])
        x = left
        while x < right:
            image_draw.line(
                (x, y + slope * (x - left), x + dash_length, y + slope * (x + dash_length - left)),
                gray_level,
                line_width,
            )
            x += period
    if is_form_field and rng.random() < 0.12:
        image_draw.rectangle((left + 1, top + 1, right - 2, bottom - 2), outline=gray_level, width=line_width)
    for x in (left + 1, right - 2):
        if rng.random() < 0.08:
            image_draw.line((x, top, x + rng.gauss(0, 1), bottom), gray_level, line_width)
    for _ in range(rng.choice([0, 0, 0, 1, 3, 8])):
        center = rng.uniform(left, right), rng.uniform(top, bottom)
        image_draw.circle(center, rng.uniform(0.3, 1.3), rng.randint(0, 190))
