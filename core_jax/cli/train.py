"""The `train` subcommand of either model package."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from core_jax.backend.runtime import enable_compilation_cache, prepare_process
from core_jax.io.storage import parse_path


def create_train_command(
    package: str,
    help_text: str,
    build_config: Callable[[Path, bool], Any],
    run_training: Callable[[Mapping[str, Any], Path], None],
    build_detector_config: Callable[[Path, bool], Any] | None = None,
) -> click.Command:
    """Creates a model package's `train` subcommand.

    Args:
        package: the value that a config's `package` key must have.
        help_text: the command's description.
        build_config: maps DATA, and whether `--init` is given, to the `ConfigDict` to use without `--config`.
        run_training: trains, given the config as nested mappings and the run directory.
        build_detector_config: like `build_config`, for the package's `detection` subpackage. It adds the
            `--detector` flag.

    Returns:
        The click command.
    """

    @click.command(help=help_text)
    @click.argument("data", type=click.Path(path_type=Path))
    @click.option(
        "--out",
        metavar="DIR",
        required=True,
        type=click.Path(file_okay=False),
        help="Directory for the model, checkpoints and logs; local or gs://. The same command resumes.",
    )
    @click.option("--init", metavar="MODEL", help="Start from a model file, a run directory, or `shipped`.")
    @click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A config file like those in configs/.",
    )
    @click.option(
        "--minutes", metavar="N", type=click.FloatRange(0, min_open=True), help="Time limit for training."
    )
    def train(
        data: Path,
        out: str,
        init: str | None,
        config: Path | None,
        minutes: float | None,
        detector: bool = False,
    ) -> None:
        from core_jax.training.config_file import load_config

        workdir, detector_package = parse_path(out), f"{package}.detection"
        build = build_detector_config if detector and build_detector_config else build_config
        experiment = load_config(config) if config else build(data, bool(init))
        if build_detector_config and detector != (experiment.get("package") == detector_package):
            raise ValueError(f"{config}: pass --detector if and only if the config is for {detector_package}")
        if experiment.get("package") != (detector_package if detector else package):
            raise ValueError(
                f"{config}: this config is for another model; start from {package}.config.default_config()"
            )
        experiment.data.path = str(data)
        experiment.init = init or experiment.init
        experiment.trainer.minutes = minutes or experiment.trainer.minutes
        prepare_process(training=True)
        enable_compilation_cache()
        run_training(experiment.to_dict(), workdir)

    if build_detector_config:
        click.option("--detector", is_flag=True, help="Train the detector instead of the recognizer.")(train)
    return train
