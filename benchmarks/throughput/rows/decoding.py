"""Decoding from preprocessed images, compared with PyTorch and with our own cheaper variants."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext, LabeledImages, compute_once
from benchmarks.throughput.comparison import Candidate, measure_candidates
from benchmarks.throughput.report import Result
from benchmarks.throughput.tuning import THREAD_COUNTS, format_settings, tune_settings

_DECODING_TARGET = "ours.reading:create_decoding_job"
_BEAM_SIZE = 4
_REPEAT_COUNT = 10
_PYTORCH_CHOICES = {
    "encoder_dtype": ("float32", "bfloat16"),
    "decoder_dtype": ("float32", "bfloat16"),
    "batch_columns": (8192, 4096, 16384, 32768),
    "thread_count": THREAD_COUNTS,
}
# GPU decoding is bound by kernel launches, so large batches are faster. One process times both sizes.
_PYTORCH_GPU_SETTINGS = [
    {
        "encoder_dtype": "bfloat16",
        "decoder_dtype": "bfloat16",
        "batch_columns": batch_columns,
        "thread_count": 1,
    }
    for batch_columns in (1 << 17, 1 << 19)
]


def compare_with_pytorch(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    images = context.load_images(unit)
    images_path = context.preprocess_images(images, unit)
    beam_sizes = {"Greedy": 1, f"Beam {_BEAM_SIZE}": _BEAM_SIZE}
    groups = [
        [
            context.create_candidate(
                _DECODING_TARGET, model=context.model, images_path=images_path, beam=beam
            ),
            *_list_pytorch_candidates(unit, context, beam),
        ]
        for beam in beam_sizes.values()
    ]
    measurements = iter(
        measure_candidates(
            *(candidate for group in groups for candidate in group), round_count=context.round_count
        )
    )
    for name, group in zip(beam_sizes, groups, strict=True):
        ours = next(measurements)
        baselines = [(next(measurements), candidate.settings) for candidate in group[1:]]
        baseline, settings = min(baselines, key=lambda pair: pair[0].seconds)
        ratio = baseline.seconds / ours.seconds
        yield Result(
            f"{name} decoding, {unit}",
            "WAN in PyTorch, with KenLM",
            report.summarize_recognition(ours, images.texts, unit),
            report.summarize_recognition(baseline, images.texts, unit),
            f"{report.format_number(ratio)}x",
            "≥ 2x",
            ratio >= 2,
            f"{report.format_agreement(ours, baseline)}; PyTorch: {format_settings(settings)}",
        )


def _list_pytorch_candidates(unit: str, context: BenchmarkContext, beam: int) -> list[Candidate]:
    """Returns PyTorch with its tuned settings, or on a GPU with each of `_PYTORCH_GPU_SETTINGS`."""
    images, arpa = context.load_images(unit), context.work_directory / "ngram.arpa"

    def write_arpa() -> None:
        with arpa.open("w", encoding="utf-8") as stream:
            context.bundle.ngram.write_arpa(stream)

    def create_baseline(images_path: Path) -> Candidate:
        return context.create_baseline(
            "baselines.wan_search:create_decoding_job",
            model=context.model,
            arpa=arpa,
            images_path=images_path,
            beam=beam,
        )

    compute_once(arpa, write_arpa)
    pytorch = create_baseline(context.preprocess_images(images, unit))
    if context.is_accelerator:
        return [replace(pytorch, settings=settings) for settings in _PYTORCH_GPU_SETTINGS]
    tuning_candidate = create_baseline(
        context.preprocess_images(images.sample(len(images.files) // 4), f"{unit}-tuning")
    )
    settings = tune_settings(
        context.get_tuning_path(f"pytorch-{unit}-{beam}"), tuning_candidate, _PYTORCH_CHOICES
    )
    return [replace(pytorch, settings=settings)]


def measure_injection_overhead(context: BenchmarkContext) -> Iterator[Result]:
    images = context.load_images("words")
    images_path = context.preprocess_images(images, "words")
    ours, baseline = measure_candidates(
        *(
            context.create_candidate(
                "ours.reading:create_injection_job",
                model=context.model,
                images_path=images_path,
                use_injection=enabled,
            )
            for enabled in (True, False)
        ),
        round_count=3 * context.round_count,  # the difference is small
    )
    overhead = ours.seconds / baseline.seconds - 1
    yield Result(
        "Injection, greedy, words",
        "the same model without it",
        report.summarize_throughput(ours, len(images.files), "words"),
        report.summarize_throughput(baseline, len(images.files), "words"),
        f"{overhead:+.1%} time",
        "≤ 5% more time",
        overhead <= 0.05,
        report.format_agreement(ours, baseline),
    )


def measure_beam_overhead(context: BenchmarkContext) -> Iterator[Result]:
    for unit in ("words", "lines"):
        images = context.load_images(unit)
        images_path = context.preprocess_images(images, unit)
        ours, baseline = measure_candidates(
            *(
                context.create_candidate(
                    _DECODING_TARGET, model=context.model, images_path=images_path, beam=beam
                )
                for beam in (_BEAM_SIZE, 1)
            ),
            round_count=context.round_count,
        )
        ratio = ours.seconds / baseline.seconds
        yield Result(
            f"Beam {_BEAM_SIZE}, {unit}",
            "greedy",
            report.summarize_recognition(ours, images.texts, unit),
            report.summarize_recognition(baseline, images.texts, unit),
            f"{report.format_number(ratio)}x the time",
            "≤ 2x the time",
            ratio <= 2,
        )


def measure_preprocessing_overhead(context: BenchmarkContext) -> Iterator[Result]:
    """Compares recognition from files, which the host must preprocess, with decoding alone."""
    images = context.load_images("words")
    repeated = LabeledImages(_REPEAT_COUNT * images.files, _REPEAT_COUNT * images.texts)
    ours, baseline = measure_candidates(
        context.create_candidate(
            "ours.reading:create_recognition_job", model=context.model, files=repeated.files
        ),
        context.create_candidate(
            _DECODING_TARGET,
            model=context.model,
            images_path=context.preprocess_images(images, "words"),
            beam=1,
            repeat_count=_REPEAT_COUNT,
        ),
        round_count=context.round_count,
    )
    yield Result(
        f"{len(repeated.files):,} files to text, greedy",
        "preprocessed images",
        report.summarize_recognition(ours, repeated.texts, "words"),
        report.summarize_recognition(baseline, repeated.texts, "words"),
        f"{report.format_number(ours.seconds / baseline.seconds)}x the time",
    )
