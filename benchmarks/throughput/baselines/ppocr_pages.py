"""PP-OCRv6 small as `rapidocr` runs it by default: detection and recognition, from page files to text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rapidocr

from benchmarks.throughput.worker import Job, count_cores


def create_page_job(files: Sequence[str]) -> Job:
    model_directory = Path(rapidocr.__file__).parent / "models"
    engine: Any = rapidocr.RapidOCR(
        params={
            "Global.use_cls": False,  # the pages are upright
            "Det.model_path": str(model_directory / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(model_directory / "PP-OCRv6_rec_small.onnx"),
            "EngineConfig.onnxruntime.intra_op_num_threads": count_cores(),
        }
    )
    return lambda: ["\n".join(engine(file).txts or ()) for file in files]
