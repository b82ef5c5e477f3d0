"""Counts the GPU kernel launches per token of the pretrained models' decoding loops. No GPU is needed.

python -m benchmarks.decoding_launches [--target h100] [--tables DATA]
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any

import click
import jax
import numpy as np
from PIL import Image

import gap_jax.bundle
import gap_jax.inference.executable
import ngi_jax.bundle
from core_jax.backend.offline import OFFLINE_OPTIONS, TARGETS, LaunchCounter, get_compile_only_devices
from core_jax.backend.policy import ACCELERATOR, use_policy
from core_jax.cli.runner import run_command
from core_jax.distributed.mesh import DataParallel
from core_jax.io.images import load_grayscale
from core_jax.nn.precision import cast_kernels
from gap_jax.data.dataset import load_tables
from gap_jax.inference.engine import Engine
from gap_jax.model import grammar
from gap_jax.model.geometry import Inputs
from gap_jax.model.network import build_network
from gap_jax.model.search import decode_in_parallel, encode_table
from gap_jax.model.text_features import compute_text_features
from gap_jax.preprocessing import ScaledTable, pad_to_bucket, scale_table, stack_examples
from lm.compact import CompactTable
from ngi_jax.inference.batching import Batcher
from ngi_jax.inference.executable import build_encoder_fn, build_search_fn
from ngi_jax.model.frames import FrameIndex, ImageFrames
from ngi_jax.model.lm_interpolation import LanguageModels, TokenClasses

_IMAGE_WIDTHS = {"words": 96, "lines": 768}
_TABLE_COUNT = 128


def count_loop_launches(function: Callable[..., Any], *arguments: Any) -> int:
    """Returns the launches in one iteration of the longest loop whose trip count depends on the data."""
    specs = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    compiled = jax.jit(function).lower(*specs).compile(ACCELERATOR.compiler_options | OFFLINE_OPTIONS)
    return max(LaunchCounter(compiled.as_text() or "").count_dynamic_loops())


def report_handwriting(sharding: DataParallel) -> None:
    model = ngi_jax.bundle.ModelBundle.load()
    params, height = cast_kernels(model.params, "bfloat16"), model.architecture.height
    vocab_size = len(model.alphabet) + 1
    table, classes = CompactTable.concatenate([], vocab_size), TokenClasses.from_alphabet(model.alphabet)
    for name, width in _IMAGE_WIDTHS.items():
        batcher: Batcher[None] = Batcher(model.architecture, 1, is_cpu=False, use_coarse_buckets=False)
        image = np.zeros((height, width), np.uint8)
        batch = next(batch for _ in range(batcher.batch_budget) for batch in batcher.add(None, image))
        encode = build_encoder_fn(model.architecture, vocab_size, sharding, batch.shape.encoder_size)
        buffer, floats = jax.eval_shape(encode, params, *batch.build_strips(1))
        integers = np.zeros(batch.shape.max_row_count, np.int32)
        for beam in (1, 4):
            launch_count = count_loop_launches(
                build_search_fn(model.architecture, sharding, batch.shape.window),
                params,
                jax.tree.map(np.float32, replace(model.search, beam=beam)),
                LanguageModels(table, table, classes, integers),
                ImageFrames(buffer, FrameIndex(np.zeros(floats.shape, np.int32), floats), integers, integers),
            )
            click.echo(f"{len(integers)} {name}, beam {beam}: {launch_count} launches per token")


def report_tables(sharding: DataParallel, data: Path | None) -> None:
    """An iteration predicts all tags, so launches per tag follow from the iterations that `data` takes."""
    model = gap_jax.bundle.ModelBundle.load()
    engine = Engine(model)
    params = cast_kernels(model.params, "bfloat16")
    density = model.architecture.density
    inputs_by_bucket: dict[int, list[ScaledTable]] = defaultdict(list)
    for table in islice(load_tables(data, "valid") if data else (), _TABLE_COUNT):
        table = table.cropped()
        table_input = scale_table(
            load_grayscale(table.image), table.boxes.bounds, compute_text_features(table.boxes.texts), density
        )
        inputs_by_bucket[
            engine.select_bucket(table_input, grammar.count_tags(*table.table.grid.shape))
        ].append(table_input)
    placeholder = scale_table(
        Image.new("L", (9, 9)), np.array([[1.0, 1, 8, 8]]), compute_text_features(["1"]), density
    )

    @partial(jax.jit, static_argnums=1)
    def count_steps(inputs: Inputs, tag_count: int) -> tuple[jax.Array, jax.Array]:
        """Returns the batch's iterations, and the steps that sequential decoding takes for it."""
        network = build_network(model.architecture, params)
        encoded = jax.vmap(lambda table: encode_table(network, table, tag_count))(inputs)
        tags, _, iteration_count = decode_in_parallel(network, *encoded[:3])
        return iteration_count, (tags != grammar.END).sum(axis=1).max() + 1

    for index in sorted({0, *inputs_by_bucket}):
        shape, batch_size = engine.shapes[index], engine.get_batch_size(index)
        launch_count = count_loop_launches(
            gap_jax.inference.executable.build_decode_function(model.architecture, shape.tag_count, sharding),
            params,
            stack_examples([pad_to_bucket(placeholder, shape)[0]] * batch_size),
        )
        click.echo(
            f"{batch_size} tables of up to {shape.tag_count} tags: {launch_count} launches per iteration"
        )
        inputs = [pad_to_bucket(table_input, shape)[0] for table_input in inputs_by_bucket[index]]
        batches = (stack_examples((batch * batch_size)[:batch_size]) for batch in batched(inputs, batch_size))
        if counts := [count_steps(batch, shape.tag_count) for batch in batches]:
            iteration_count, step_count = np.sum(counts, axis=0)
            click.echo(
                f"  {len(inputs)} tables take {iteration_count} iterations instead of {step_count} steps: "
                f"{launch_count * iteration_count / step_count:.1f} launches per token"
            )


@click.command(context_settings={"show_default": True})
@click.option("--target", type=click.Choice(list(TARGETS), case_sensitive=False), default="h100")
@click.option(
    "--tables",
    "table_data",
    type=click.Path(exists=True, path_type=Path),
    help=f"A dataset. Its first {_TABLE_COUNT} validation tables are decoded to count iterations.",
)
def count_launches(target: str, table_data: Path | None) -> None:
    """Print the launches per token for TARGET. These are counts from the compiler's output, not timings."""
    jax.config.update("jax_platforms", "cpu")
    sharding = DataParallel.from_devices(get_compile_only_devices(target))
    with use_policy(ACCELERATOR):
        report_handwriting(sharding)
        report_tables(sharding, table_data)


if __name__ == "__main__":
    run_command(count_launches)
