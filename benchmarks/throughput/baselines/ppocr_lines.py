"""PP-OCRv6 small's recognizer as `rapidocr` runs it, from word or line files to text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import rapidocr
from rapidocr.ch_ppocr_rec import TextRecInput

from benchmarks.throughput.worker import Job, count_cores


def create_recognition_job(files: Sequence[str]) -> Job:
    model_directory = Path(rapidocr.__file__).parent / "models"
    engine: Any = rapidocr.RapidOCR(
        params={
            "Global.use_det": False,
            "Global.use_cls": False,
            "Rec.model_path": str(model_directory / "PP-OCRv6_rec_small.onnx"),
            "EngineConfig.onnxruntime.intra_op_num_threads": count_cores(),
        }
    )
    engine(files[0])  # loads the recognizer
    # One call sorts the images by width and batches them.
    return lambda: list(engine.text_rec(TextRecInput(img=list(map(cv2.imread, files)))).txts)
