"""Parses the JSON label files of GNHK (https://github.com/GoodNotes/GNHK-dataset)."""

import json
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class GnhkWord(NamedTuple):
    text: str  # or a marker for what is not transcribed, such as "%math%"
    corners: Float[np.ndarray, "4 2"]  # x and y
    line_index: int
    is_printed: bool


def parse_words(content: bytes) -> list[GnhkWord]:
    """Parses the labels of one page.

    Raises:
        ValueError: `content` is not a JSON list of GNHK words.
    """
    try:
        return [
            GnhkWord(
                word["text"],
                np.array([[word["polygon"][f"{axis}{index}"] for axis in "xy"] for index in range(4)], float),
                word["line_idx"],
                word.get("type") == "P",
            )
            for word in json.loads(content)
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(f"not a list of GNHK words ({type(error).__name__}: {error})") from error
