"""Compiles a config's training step for a GPU that need not be present, and reports on each batch shape.

python launch/compile.py --config=FILE [--config.KEY=VALUE] --target=h100 [--devices N] [--dump-hlo=DIR]
"""

import time
from importlib import import_module
from pathlib import Path
from typing import Any

from core_jax.cli.signals import exit_on_signals

with exit_on_signals():
    import click
    import jax

    from core_jax.backend.offline import OFFLINE_OPTIONS, TARGETS, LaunchCounter, get_compile_only_devices
    from core_jax.backend.policy import ACCELERATOR, use_policy
    from core_jax.cli.output_options import overwrite_option
    from core_jax.cli.runner import run_command
    from core_jax.distributed.mesh import DataParallel
    from core_jax.io.output_guard import OutputGuard

_ROW_FORMAT = "{:<32}{:>10}{:>24}{:>18}"


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--config", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", type=click.Choice(list(TARGETS), case_sensitive=False), default="h100")
@click.option("--devices", "device_count", type=click.IntRange(1), default=1, help="Over all hosts.")
@click.option(
    "--dump-hlo",
    "hlo_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each executable's optimized HLO there, as NAME.txt.",
)
@overwrite_option
@click.argument("overrides", metavar="[--config.KEY=VALUE]...", nargs=-1, type=click.UNPROCESSED)
def compile_step(
    config: Path,
    target: str,
    device_count: int,
    hlo_directory: Path | None,
    overwrite: bool,
    overrides: tuple[str, ...],
) -> None:
    """Compile the training step of a config for TARGET. No GPU is needed, and nothing is trained.

    Kernel launches and peak memory are the compiler's counts for one device, not measurements. The compile
    time is measured on this machine, and excludes the autotuning that a real GPU adds.
    """
    # Imported here so that `--help` needs no `train` extra.
    from core_jax.training.config_file import load_config, parse_overrides
    from core_jax.training.step import TrainStep

    experiment = load_config(config, parse_overrides(overrides))
    jax.config.update("jax_platforms", "cpu")  # a GPU that is present may be in use
    sharding = DataParallel.from_devices(get_compile_only_devices(target, device_count))
    with use_policy(ACCELERATOR):
        package = import_module(f"{experiment.package}.training")
        task, trainer_config = package.build_task(experiment.to_dict(), device_count)
        step = TrainStep(
            task.loss, trainer_config.optimiser, sharding, trainer_config.seed, trainer_config.precision
        )
        state = step.get_abstract_state(jax.eval_shape(task.initial_params, jax.random.key(0)))
        click.echo(f"{device_count} x {target}, {trainer_config.step_count:,} steps", err=True)
        click.echo(_ROW_FORMAT.format("executable", "launches", "peak device memory", "compile time"))
        for index, batch_spec in enumerate(task.batch_specs):
            start_time = time.perf_counter()
            compiled = step.lower(state, task.constants, batch_spec).compile(OFFLINE_OPTIONS)
            seconds, hlo_text = time.perf_counter() - start_time, compiled.as_text() or ""
            name = f"step{index}_" + "x".join(map(str, jax.tree.leaves(batch_spec)[0].shape))
            launch_count, peak_bytes = LaunchCounter(hlo_text).count_total(), _get_peak_bytes(compiled)
            click.echo(
                _ROW_FORMAT.format(name, launch_count, f"{peak_bytes / 1e6:,.0f} MB", f"{seconds:.1f} s")
            )
            if hlo_directory:
                OutputGuard("launch/compile.py", overwrite).write_bytes(
                    hlo_directory / f"{name}.txt", hlo_text.encode()
                )


def _get_peak_bytes(compiled: jax.stages.Compiled) -> int:
    """Sums the arguments, temporaries and results. A result that reuses a donated argument counts once."""
    memory: Any = compiled.memory_analysis()
    result_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + result_bytes


if __name__ == "__main__":
    run_command(compile_step)
