"""Our handwriting recognition, from image files and from preprocessed images."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import prepare_process
from lm import NgramTable
from ngi_jax import Recognizer
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference.engine import Engine


def create_recognition_job(model: str, files: Sequence[str]) -> Job:
    prepare_process()
    recognizer = Recognizer.load(model)
    return lambda: [reading.text for reading in recognizer.read(files, beam=1)]


def create_decoding_job(
    model: str, images_path: str, beam: int, precision: str = "auto", repeat_count: int = 1
) -> Job:
    """Decodes with the n-gram table without spelling variants, which matches the KenLM baseline."""
    bundle = ModelBundle.load(model)
    return _create_engine_job(
        bundle, bundle.ngram.compile(bundle.alphabet), images_path, beam, precision, repeat_count
    )


def create_injection_job(model: str, images_path: str, use_injection: bool) -> Job:
    """Decodes either without injection, or with injection weights whose contribution is zero.

    Both variants predict the same texts, and therefore run the same number of decoding steps.
    """
    bundle = ModelBundle.load(model)
    params = dict(bundle.params)
    injection = jax.tree.map(np.zeros_like, params.pop("injection"))
    if use_injection:
        if "gate_head" in injection:
            injection["gate_head"]["bias"] -= 1e4  # drives the gate to 0
        params["injection"] = injection
        architecture, table = bundle.architecture, bundle.ngram.compile(bundle.alphabet)
    else:
        architecture = replace(bundle.architecture, injection="none")
        table = NgramTable.uniform(bundle.alphabet)
    search = replace(bundle.search, lm_weight=0.0, character_bonus=0.0)
    return _create_engine_job(
        replace(bundle, architecture=architecture, params=params, search=search), table, images_path, 1
    )


def _create_engine_job(
    bundle: ModelBundle,
    table: NgramTable,
    images_path: str,
    beam: int,
    precision: str = "auto",
    repeat_count: int = 1,
) -> Job:
    prepare_process()
    engine, images = Engine(bundle, precision), repeat_count * list(np.load(images_path).values())
    device_table, config = engine.put_on_device(table), replace(bundle.search, beam=beam)
    return lambda: [reading.text for reading in engine.read(images, device_table, config)]
