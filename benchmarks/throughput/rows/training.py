"""The training step, compared with PyTorch's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext, compute_once
from benchmarks.throughput.comparison import Measurement, measure_candidates, start_worker
from benchmarks.throughput.report import Metrics, Result
from benchmarks.throughput.tuning import format_settings, tune_settings

_STEP_COUNT = 16
_PYTORCH_CHOICES = dict.fromkeys(("encoder_dtype", "decoder_dtype", "muon_dtype"), ("float32", "bfloat16"))
_PYTORCH_GPU_SETTINGS = dict.fromkeys(_PYTORCH_CHOICES, "bfloat16")
_GPU_WARM_UP_COUNT = 3  # for each shape, PyTorch runs once, records a CUDA graph, and then replays it


class StepInputs(NamedTuple):
    directory: Path
    step_count: int
    image_count: int


def get_step_inputs(unit: str, context: BenchmarkContext) -> StepInputs:
    """Writes, once for all rows, the first augmented batches of a run on the `words` or `lines`."""
    directory = context.work_directory / f"step-inputs-{unit}"
    step_count = context.scale_to_limit(_STEP_COUNT, per_image=0.1)

    def write_inputs() -> StepInputs:
        writer = context.create_candidate(
            "ours.step_inputs:create_writer_job",
            overrides=context.get_config_overrides(unit),
            output_directory=directory,
            step_count=step_count,
        )
        # The backend policy sets the batch size. The CPU starts and compiles faster than a GPU.
        with start_worker(
            replace(writer, environment={**writer.environment, "JAX_PLATFORMS": "cpu"})
        ) as request:
            return StepInputs(directory, step_count, request({})[0])

    return compute_once(directory, write_inputs)


def measure_step(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    """On a GPU the goal applies to the faster of eager and compiled PyTorch."""
    inputs = get_step_inputs(unit, context)
    ours = context.create_candidate(
        "ours.training:create_step_job", input_directory=inputs.directory, step_count=inputs.step_count
    )
    eager = context.create_baseline("baselines.wan_step:create_step_job", input_directory=inputs.directory)
    if not context.is_accelerator:
        settings = tune_settings(
            context.get_tuning_path(f"pytorch-step-{unit}"), eager, _PYTORCH_CHOICES, check_accuracy=False
        )
        our_measurement, baseline_measurement = measure_candidates(
            ours, replace(eager, settings=settings), round_count=context.round_count
        )
        yield _compare_steps(
            unit, inputs, "WAN in PyTorch", our_measurement, baseline_measurement, settings, goal=1
        )
        return

    settings, warm_up_count = _PYTORCH_GPU_SETTINGS, _GPU_WARM_UP_COUNT if context.device == "cuda" else 1
    eager = replace(eager, settings=settings, warm_up_count=warm_up_count)
    without_graphs, with_graphs = (
        replace(eager, arguments={**eager.arguments, "compile_mode": mode}, is_optional=True)
        for mode in ("default", "reduce-overhead")
    )
    our_measurement, *baseline_measurements = measure_candidates(
        replace(ours, warm_up_count=warm_up_count),
        eager,
        replace(with_graphs, fallback=without_graphs),
        round_count=context.round_count,
    )
    fastest = min(baseline_measurements, key=lambda measurement: measurement.seconds)
    is_complete = all(measurement.output for measurement in baseline_measurements)
    compile_mode = "default" if is_complete and baseline_measurements[1].error else "reduce-overhead"
    names = "WAN in PyTorch, eager", f"WAN in PyTorch, `torch.compile`, mode {compile_mode}"
    for name, measurement in zip(names, baseline_measurements, strict=True):
        goal = 2 if is_complete and measurement is fastest else None
        yield _compare_steps(unit, inputs, name, our_measurement, measurement, settings=settings, goal=goal)
    if not is_complete:
        raise RuntimeError("the goal needs both eager and compiled PyTorch")


def _compare_steps(
    unit: str,
    inputs: StepInputs,
    name: str,
    ours: Measurement,
    baseline: Measurement,
    settings: Mapping[str, str],
    goal: int | None,
) -> Result:
    workload = f"Training step, {unit}"
    our_metrics = report.summarize_throughput(ours, inputs.image_count, "images")
    if not baseline.output:
        return Result(workload, name, our_metrics, Metrics(""), "", notes=f"not measured: {baseline.error}")
    ratio, milliseconds = baseline.seconds / ours.seconds, 1000 / inputs.step_count
    notes = [
        f"{inputs.image_count / inputs.step_count:,.0f} images per step in "
        f"{report.format_number(milliseconds * ours.seconds)} / "
        f"{report.format_number(milliseconds * baseline.seconds)} ms",
        f"last loss {ours.output['loss']:.2f} / {baseline.output['loss']:.2f}",
        f"setup {ours.setup_seconds:.0f} / {baseline.setup_seconds:.0f} s",
        f"PyTorch: {format_settings(settings)}, {baseline.output['padding_fraction']:.0%} padding",
    ]
    if graph_count := baseline.output["graph_count"]:
        notes.append(
            f"{graph_count} graphs, {baseline.output['cuda_graph_skip_count']} skipped by CUDA graphs"
        )
    if baseline.error:
        notes.append(f"CUDA graphs failed: {baseline.error}")
    return Result(
        workload,
        name,
        our_metrics,
        report.summarize_throughput(baseline, inputs.image_count, "images"),
        f"{report.format_number(ratio)}x",
        f"≥ {goal}x" if goal else "",
        ratio >= goal if goal else None,
        "; ".join(notes),
    )
