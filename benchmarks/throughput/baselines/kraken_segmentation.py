"""kraken's line detection with its default model, which is loaded once. It recognizes no text."""

from collections.abc import Sequence
from importlib import resources

from kraken import blla
from kraken.lib.vgsl import TorchVGSLModel
from PIL import Image

from benchmarks.throughput.worker import Job


def create_segmentation_job(files: Sequence[str]) -> Job:
    model = TorchVGSLModel.load_model(str(resources.files("kraken") / "blla.mlmodel"))

    def count_lines(file: str) -> int:
        with Image.open(file) as image:
            return len(blla.segment(image, model=model).lines)

    return lambda: list(map(count_lines, files))
