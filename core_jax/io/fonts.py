"""Finds and opens the fonts that the synthetic data renderers use."""

import glob
from collections.abc import Iterable, Iterator

from PIL import ImageFont


def find_font_files(patterns: Iterable[str]) -> Iterator[str]:
    """Yields the files that match each path or glob pattern, sorted within each pattern.

    Raises:
        FileNotFoundError: a pattern matches no file.
    """
    for pattern in patterns:
        if not (paths := sorted(glob.glob(pattern))):  # noqa: PTH207 (pathlib takes no absolute pattern)
            raise FileNotFoundError(f"no font matches {pattern}; the config's header says where to get it")
        yield from paths


def open_font(path: str | None, size: float) -> ImageFont.FreeTypeFont:
    """Opens the font at `path`, or Pillow's default font if `path` is None, at `size` pixels."""
    try:
        font = ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
    except OSError as error:
        raise ValueError(f"{path}: not a font ({error})") from error
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font
