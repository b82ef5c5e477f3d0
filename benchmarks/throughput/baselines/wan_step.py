"""The training step of the PyTorch WAN, eager or compiled, on the files from `ours.step_inputs`."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.throughput.baselines.batching import batch_by_width, stack_images
from benchmarks.throughput.baselines.wan import Wan, load_model
from benchmarks.throughput.baselines.wan_loss import WIDTH_MULTIPLE, PaddedBatch, WanLoss
from benchmarks.throughput.baselines.wan_optimizer import Optimizer
from benchmarks.throughput.worker import Job, count_cores

# Each keeps Inductor from compiling again for another batch shape.
_INDUCTOR_OPTIONS = {
    # It would change saved activations' strides, making the width static. They are channels-last already.
    "layout_optimization": False,
    "triton.mix_order_reduction_non_strict_mode": True,  # strict mode guards on the batch's size
}


def create_step_job(input_directory: str, compile_mode: str | None = None, device: str = "cpu") -> Job:
    """Returns a job that trains once on every image. `compile_mode` is `torch.compile`'s; None is eager."""
    torch.set_flush_denormal(True)  # as XLA does
    if device == "cpu":
        torch.set_num_threads(count_cores())
    torch.manual_seed(0)
    directory = Path(input_directory)
    experiment = json.loads((directory / "experiment.json").read_text())
    master_weights = load_model(str(directory / "model.safetensors"), device)[1]
    table = {name: torch.tensor(x, device=device) for name, x in np.load(directory / "table.npz").items()}
    frame_width = math.prod(layer[4] for layer in experiment["model"]["encoder"])
    batches = load_batches(directory / "images.npz", frame_width, device)

    def compile_region(function: Any) -> Any:
        if not compile_mode:
            return function
        options = torch._inductor.list_mode_options(compile_mode) | _INDUCTOR_OPTIONS
        return torch.compile(function, options=options, fullgraph=True)

    @cache
    def create_step(
        encoder_dtype: str, decoder_dtype: str, muon_dtype: str
    ) -> Callable[[PaddedBatch], torch.Tensor]:
        weights = {name: weight.clone() for name, weight in master_weights.items()}
        wan = Wan(experiment["model"], weights, encoder_dtype, decoder_dtype, training=True)
        for constant in (*wan.weights.values(), *table.values()):
            torch._dynamo.mark_static_address(constant)  # else a CUDA graph would copy it at each step
        compute_loss = WanLoss(wan, experiment["loss"], table, experiment["data"]["order"], compile_region)
        optimizer = Optimizer(
            master_weights,
            wan.weights,
            experiment["trainer"]["optimiser"],
            getattr(torch, muon_dtype),
            compile_region,
        )

        def run_step(batch: PaddedBatch) -> torch.Tensor:
            if compile_mode:
                torch.compiler.cudagraph_mark_step_begin()
            loss = compute_loss(batch)
            optimizer.apply_gradients(torch.autograd.grad(loss, optimizer.parameters))
            return loss.detach()

        return run_step

    def run(encoder_dtype: str, decoder_dtype: str, muon_dtype: str) -> dict[str, float]:
        losses = torch.stack(
            list(map(create_step(encoder_dtype, decoder_dtype, muon_dtype), batches))
        ).tolist()
        if not all(map(math.isfinite, losses)):
            raise ValueError(f"the losses must be finite, got {losses}")
        return {
            "loss": float(np.average(losses, weights=token_counts)),
            "padding_fraction": padding_fraction,
            "graph_count": torch._dynamo.utils.counters["stats"]["unique_graphs"],
            "cuda_graph_skip_count": torch._dynamo.utils.counters["inductor"]["cudagraph_skips"],
        }

    token_counts = [sum(batch.text_lengths) + len(batch.text_lengths) for batch in batches]
    column_count = sum(batch.images[:, 0].numel() for batch in batches)
    padding_fraction = 1 - sum(int(batch.widths.sum()) for batch in batches) / column_count
    return run


def load_batches(path: Path, frame_width: int, device: str) -> list[PaddedBatch]:
    """Sorts the images by width into at most `step_count` batches of about equal padded size."""
    arrays = dict(np.load(path))
    widths, lengths = arrays["widths"], arrays["text_lengths"]
    images = np.split(arrays["images"], np.cumsum(widths)[:-1], axis=1)
    texts = np.split(arrays["tokens"], np.cumsum(lengths)[:-1])
    padded_widths = (-(-widths // WIDTH_MULTIPLE) * WIDTH_MULTIPLE).tolist()
    batch_columns = bisect_left(
        range(max(padded_widths) * len(widths)),
        True,
        key=lambda batch_columns: (
            len(list(batch_by_width(padded_widths, batch_columns))) <= arrays["step_count"]
        ),
    )

    def create_batch(indices: list[int]) -> PaddedBatch:
        pixels = torch.tensor(
            stack_images([images[index] for index in indices], WIDTH_MULTIPLE), device=device
        )
        labels = np.zeros((len(indices), lengths[indices].max() + 1), np.int64)
        for row, index in zip(labels, indices, strict=True):
            row[: lengths[index]] = texts[index]
        return PaddedBatch(
            pixels[:, 0].unflatten(2, (-1, WIDTH_MULTIPLE)) / 255,
            widths=torch.tensor(widths[indices], device=device),
            labels=torch.tensor(labels, device=device),
            lm_states=torch.tensor(arrays["lm_states"][indices], device=device),
            frame_counts=(-(-widths[indices] // frame_width)).tolist(),
            text_lengths=lengths[indices].tolist(),
        )

    batches = [create_batch(indices) for indices in batch_by_width(padded_widths, batch_columns)]
    middle = len(batches) // 2  # the compiler tunes its kernels for the first shape, so that is a typical one
    return batches[middle:] + batches[:middle]
