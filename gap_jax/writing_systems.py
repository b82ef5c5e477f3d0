"""Properties of writing systems that determine how words are ordered and joined."""

import unicodedata
from collections.abc import Sequence

LEFT_TO_RIGHT, RIGHT_TO_LEFT, NEUTRAL = 1, -1, 0

_DIRECTION_BY_BIDI_CLASS = {"L": LEFT_TO_RIGHT, "R": RIGHT_TO_LEFT, "AL": RIGHT_TO_LEFT}
_UNSPACED_NARROW_SCRIPTS = ("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ")


def get_direction(text: str) -> int:
    """Returns the direction of most letters of `text`, or `NEUTRAL` if it has none."""
    directions = [_DIRECTION_BY_BIDI_CLASS.get(unicodedata.bidirectional(char), NEUTRAL) for char in text]
    if not any(directions):
        return NEUTRAL
    return LEFT_TO_RIGHT if sum(directions) > 0 else RIGHT_TO_LEFT


def compute_logical_order(texts: Sequence[str], base_direction: int) -> list[int]:
    """Inverts the Unicode bidirectional algorithm at the level of words.

    Args:
        texts: the words of one line, from left to right, each with its characters in logical order.
        base_direction: the direction of the paragraph.

    Returns:
        The indices of `texts` in reading order.
    """
    runs: list[list[int]] = []  # a run has one word, or words that are written against `base_direction`
    run_start = None  # the index in `runs` of the opposite-direction run that is still open
    for index, text in enumerate(texts):
        direction = get_direction(text)
        runs.append([index])
        # A number after a left-to-right word continues its run, as in "Windows 11".
        is_number = base_direction == RIGHT_TO_LEFT and any(map(str.isdigit, text))
        if direction == base_direction:
            run_start = None
        elif run_start is not None and (direction != NEUTRAL or is_number):
            runs[run_start:] = [list(range(runs[run_start][0], index + 1))]
        elif direction != NEUTRAL:
            run_start = len(runs) - 1
    return [index for run in runs[::base_direction] for index in run[::-base_direction]]


def is_unspaced(character: str) -> bool:
    """Returns whether `character` is of a script without spaces between words. Korean has spaces."""
    if character.isascii() or unicodedata.category(character).startswith("S"):
        return False
    name = unicodedata.name(character, "")
    is_east_asian = unicodedata.east_asian_width(character) in ("W", "F", "H") and "HANGUL" not in name
    return is_east_asian or name.startswith(_UNSPACED_NARROW_SCRIPTS)


def is_wide_punctuation(character: str) -> bool:
    """Returns whether `character` is East Asian punctuation, whose glyph includes its spacing."""
    return unicodedata.category(character)[0] == "P" and unicodedata.east_asian_width(character) in ("W", "F")
