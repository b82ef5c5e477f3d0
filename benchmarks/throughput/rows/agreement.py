"""Compares the device's default precision with float32 on the CPU."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.comparison import measure_candidates
from benchmarks.throughput.report import Metrics, Result
from benchmarks.throughput.rows.training import get_step_inputs

_CER_TOLERANCE, _LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.005, 0.01, 0.05
_REFERENCE = "float32 on the CPU"


def compare_readings(context: BenchmarkContext) -> Iterator[Result]:
    images = context.load_images("words")
    arguments = {
        "model": context.model,
        "images_path": context.preprocess_images(images, "words"),
        "beam": context.bundle.search.beam,
    }
    reference_candidate = replace(context, device="cpu").create_candidate(
        "ours.reading:create_decoding_job", precision="float32", **arguments
    )
    ours, reference = measure_candidates(
        context.create_candidate("ours.reading:create_decoding_job", **arguments),
        replace(reference_candidate, caches_executables=not context.is_accelerator),
        round_count=1
        if context.is_accelerator
        else context.round_count,  # a GPU would be idle during the CPU's rounds
    )
    metrics = [
        report.summarize_recognition(measurement, images.texts, "words") for measurement in (ours, reference)
    ]
    yield Result(
        f"Beam {arguments['beam']} decoding, words",
        _REFERENCE,
        metrics[0],
        metrics[1],
        f"{report.format_number(reference.seconds / ours.seconds)}x",
        f"CER within {100 * _CER_TOLERANCE} points",
        abs((metrics[0].cer or 0) - (metrics[1].cer or 0)) <= _CER_TOLERANCE,
        report.format_agreement(ours, reference),
    )


def compare_gradients(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    """Compares the loss and gradient of a run's first batch, at the initial weights."""
    input_directory = get_step_inputs(unit, context).directory
    with tempfile.TemporaryDirectory(dir=context.work_directory) as temporary_directory:
        paths = Path(temporary_directory, "actual.npz"), Path(temporary_directory, "expected.npz")
        candidates = (
            replace(context, device=device).create_candidate(
                "ours.training:create_gradient_job", input_directory=input_directory, output_path=path
            )
            for device, path in zip((context.device, "cpu"), paths, strict=True)
        )
        ours, reference = measure_candidates(*candidates, round_count=1, warm_up=False)
        actual, expected = (dict(np.load(path)) for path in paths)

    loss_error = abs(ours.output / reference.output - 1)
    yield Result(
        f"Training loss, {unit}",
        _REFERENCE,
        Metrics(f"{ours.output:.4f}"),
        Metrics(f"{reference.output:.4f}"),
        f"{loss_error:.3%} relative error",
        f"within {_LOSS_TOLERANCE:.0%}",
        loss_error <= _LOSS_TOLERANCE,
    )

    errors = {name: float(np.linalg.norm(actual[name] - expected[name])) for name in expected}
    actual_norms, expected_norms = (
        {name: float(np.linalg.norm(array)) for name, array in gradients.items()}
        for gradients in (actual, expected)
    )
    error, actual_norm, expected_norm = (
        float(np.linalg.norm(list(norms.values()))) for norms in (errors, actual_norms, expected_norms)
    )
    relative_errors = {name: errors[name] / norm for name, norm in expected_norms.items() if norm}
    worst = max(relative_errors, key=relative_errors.__getitem__)
    yield Result(
        f"Training gradient, {unit}",
        _REFERENCE,
        Metrics(f"norm {actual_norm:.4f}"),
        Metrics(f"norm {expected_norm:.4f}"),
        f"{error / expected_norm:.2%} relative L2 error",
        f"within {_GRADIENT_TOLERANCE:.0%}",
        error / expected_norm <= _GRADIENT_TOLERANCE,
        f"largest for one weight: {relative_errors[worst]:.1%}, in {worst}",
    )
