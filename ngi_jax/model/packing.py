"""Packed training batches: each row is a strip that holds several concatenated images.

One strip width serves images of any narrower width, so training compiles few shapes and pads little.
"""

from typing import Any, NamedTuple

from jaxtyping import Int, UInt8

OVERSAMPLING = 1.5  # images are stored this much larger than the network's input, so that warping stays sharp


class Spacing(NamedTuple):
    """The spacing at which encoding an image in a strip equals encoding it separately.

    Attributes:
        alignment: each image starts at a multiple of this many columns.
        gap: the empty columns after each image, a multiple of `alignment`.
    """

    alignment: int
    gap: int


DEFAULT_SPACING = Spacing(alignment=4, gap=8)  # of the default encoder


class PackedBatch(NamedTuple):
    """A training batch of strips.

    Attributes:
        images: each strip's images, transposed and concatenated without gaps, then zeros. Both sizes are
            `OVERSAMPLING` times the network's; the network's strip width is a multiple of 32.
        widths: each image's number of columns in `images`, which may be 0; 0 for unused segments.
        segment_counts: the number of images in each strip. The used segments come first.
        labels: each image's tokens followed by one `END`, concatenated, then `END` as padding.
        lm_states: the start state of each image's n-gram.
    """

    images: UInt8[Any, "strip column height"]
    widths: Int[Any, "strip segment"]
    segment_counts: Int[Any, " strip"]
    labels: Int[Any, "strip token"]
    lm_states: Int[Any, "strip segment"]


def compute_packed_width(source_width: Any, spacing: Spacing = DEFAULT_SPACING) -> Any:
    """Returns the network columns to reserve in a strip for an image of `source_width` stored columns.

    This covers the mean stretch and slant of augmentation, and the gap that keeps convolutions from
    reaching the next image. Where a strip's random stretches exceed its width, the device narrows them all.
    """
    return 1.04 * source_width / OVERSAMPLING + spacing.gap + spacing.alignment + 1
