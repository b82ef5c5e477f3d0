"""Builds an n-gram table on the device from a word list, bypassing the table cache."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from benchmarks.throughput.table_scores import score_texts
from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import prepare_process
from lm import NgramModel
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference.engine import Engine
from ngi_jax.language import loading


def create_table_build_job(model: str, path: str, probe_texts: Sequence[str], add_variants: bool) -> Job:
    prepare_process()
    bundle = ModelBundle.load(model)
    engine = Engine(bundle)
    build_table = loading.compile_inference_table if add_variants else NgramModel.compile

    def run() -> list[float]:
        table = build_table(loading.load_ngram(Path(path)), bundle.alphabet)
        jax.block_until_ready(engine.put_user_lms_on_device([table]))
        log_probs, next_state = map(np.asarray, table)
        return list(score_texts(log_probs, next_state, bundle.alphabet, probe_texts))

    return run
