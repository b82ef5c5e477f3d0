"""The result of line detection."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ngi_jax.pages.crop import compute_line_axes
from ngi_jax.pages.layout import Line, Points

_BOX_DESCENT = 0.25  # the fraction of a polygon's height that is below the baseline, if a line has none


@dataclass(frozen=True, eq=False)
class DetectedLine:
    """A text line, in (x, y) pixel coordinates of its page image.

    Attributes:
        baseline: at least two points, from the start of the writing to its end.
        polygon: the outline.
        region: the index of the line's text block. Blocks are numbered from 0 in reading order.
    """

    baseline: Points
    polygon: Points
    region: int = 0

    @classmethod
    def from_annotation(cls, line: Line, region: int = 0) -> Self:
        """Converts a line of an ALTO or PAGE file. One without a baseline gets a straight one."""
        axes, baseline = compute_line_axes(line.polygon, line.baseline, line.rotation), line.baseline
        if not len(baseline):
            x, y = (line.polygon @ axes.T).T
            baseline_y = y.max() - _BOX_DESCENT * np.ptp(y)
            baseline = np.array([[x.min(), baseline_y], [x.max(), baseline_y]]) @ axes
        is_forward = (baseline[-1] - baseline[0]) @ axes[0] > 0
        return cls(baseline if is_forward else baseline[::-1], line.polygon, region)
