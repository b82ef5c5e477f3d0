"""`ngi-jax train`. Training modules are imported when it runs, so `--help` needs no `train` extra."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from core_jax.cli.train import create_train_command


def _build_config(data_path: Path, is_fine_tuning: bool) -> Any:
    from ngi_jax.config import build_config_for_data
    from ngi_jax.data.dataset import load_matching_rows

    return build_config_for_data(load_matching_rows(data_path), is_fine_tuning)


def _build_detector_config(data_path: Path, is_fine_tuning: bool) -> Any:
    from ngi_jax.detection.training.config import build_config_for_data
    from ngi_jax.detection.training.dataset import count_page_images

    return build_config_for_data(count_page_images(data_path), is_fine_tuning)


def _run_training(config: Mapping[str, Any], workdir: Path) -> None:
    import_module(f"{config['package']}.training").run(config, workdir)


train = create_train_command(
    "ngi_jax",
    "Train a model on labeled images. DATA is a directory with a labels table, an ALTO or PAGE export, or "
    "images with .gt.txt files. With --detector, it is an ALTO or PAGE export.",
    _build_config,
    _run_training,
    _build_detector_config,
)
