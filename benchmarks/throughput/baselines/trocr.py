"""TrOCR base, as published, decoding greedily."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from PIL import Image
from transformers import TrOCRProcessor, VisionEncoderDecoderModel

from benchmarks.throughput.worker import Job, count_cores

_MODEL_NAME = "microsoft/trocr-base-handwritten"
_MAX_TOKENS = 48
_BATCH_SIZE = 16


def create_recognition_job(files: Sequence[str]) -> Job:
    torch.set_num_threads(count_cores())
    processor = TrOCRProcessor.from_pretrained(_MODEL_NAME)

    @cache
    def load_network(precision: str) -> Any:
        return VisionEncoderDecoderModel.from_pretrained(_MODEL_NAME, dtype=getattr(torch, precision)).eval()

    def recognize_batch(model: Any, files: Sequence[str]) -> list[str]:
        pixels = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
        with torch.inference_mode():
            # The published generation config disables the KV cache.
            tokens = model.generate(
                pixels.pixel_values.to(model.dtype), max_new_tokens=_MAX_TOKENS, num_beams=1, use_cache=True
            )
        return [text.strip() for text in processor.batch_decode(tokens, skip_special_tokens=True)]

    def run(precision: str) -> list[str]:
        batches = (files[start : start + _BATCH_SIZE] for start in range(0, len(files), _BATCH_SIZE))
        return [text for batch in batches for text in recognize_batch(load_network(precision), batch)]

    return run
