"""A cached sample: its uint8 pixels column by column, then its text and a newline in UTF-32.

The columns of a strip are then the records' pixels end to end, and its labels are their texts end to end.
"""

import numpy as np
from jaxtyping import UInt8

TERMINATOR = "\n"
CODE_POINT_DTYPE = np.dtype("<u4")
_ENCODING = "utf-32-le"


def encode_record(image: UInt8[np.ndarray, "height width"], text: str) -> bytes:
    return image.T.tobytes() + (text + TERMINATOR).encode(_ENCODING, "surrogatepass")


def decode_image(record: bytes, height: int, width: int) -> UInt8[np.ndarray, "height width"]:
    return np.frombuffer(record, np.uint8, height * width).reshape(width, height).T
