"""`gap-jax train`. Training modules are imported when it runs, so `--help` needs no `train` extra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from core_jax.cli.train import create_train_command


def _build_config(data_path: Path, is_fine_tuning: bool) -> Any:
    from gap_jax.config import build_config_for_data
    from gap_jax.data.dataset import open_tables, split_train_validation
    from gap_jax.data.label_cache import drop_invalid_tables

    return build_config_for_data(
        split_train_validation(open_tables(data_path, drop_invalid_tables))[0], is_fine_tuning
    )


def _run_training(config: Mapping[str, Any], workdir: Path) -> None:
    from gap_jax.training import run

    run(config, workdir)


train = create_train_command(
    "gap_jax",
    "Train a model on labeled tables. DATA is a data set directory or an annotation file.",
    _build_config,
    _run_training,
)
