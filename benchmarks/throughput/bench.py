"""The state that all rows use: options, exported image files, and candidate factories."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.throughput.comparison import ROOT, Candidate
from benchmarks.throughput.processes import TIMING_LOCK
from benchmarks.throughput.worker import count_cores
from core_jax.backend.policy import ACCELERATOR, CPU, POLICY_VARIABLE
from core_jax.io.atomic_write import write_atomically
from core_jax.io.images import load_grayscale
from ngi_jax.bundle import ModelBundle
from ngi_jax.data.dataset import LABELS_FILENAME, LABELS_HEADER, load_rows, select_split
from ngi_jax.formats import tsv
from ngi_jax.preprocessing import normalization

CONFIG_PATH = ROOT / "configs" / "copiste.py"

# The glibc allocator settings that our commands apply. They also speed up the baselines, which get them too.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}

_SIMULATED_BATCH_COLUMNS = 1024
_SPLITS = ("train", "valid", "test")
_locks: dict[Path, threading.Lock] = {}
_results: dict[Path, Any] = {}


class LabeledImages(NamedTuple):
    files: list[Path]
    texts: list[str]

    def sample(self, count: int) -> "LabeledImages":
        return LabeledImages(sample_evenly(self.files, count), sample_evenly(self.texts, count))


@dataclass(frozen=True)
class BenchmarkContext:
    """The command-line options, and factories for the inputs and candidates of a row."""

    words: Path
    lines: Path
    model: Path
    baseline_directory: Path
    work_directory: Path
    round_count: int
    limit: int | None
    kraken_epochs: int
    initial_step_budget: int
    word_lists: Sequence[Path]
    timeout: float
    device: str = "cpu"  # or "cuda", or "simulated": the accelerator policy on the CPU
    niceness: int = 0
    cache_directory: Path | None = None  # defaults to a subdirectory of `work_directory`

    @cached_property
    def bundle(self) -> ModelBundle:
        return ModelBundle.load(self.model)

    @property
    def kraken_model_path(self) -> Path:
        return self.work_directory / "kraken" / "model.safetensors"

    @property
    def is_accelerator(self) -> bool:
        return self.device != "cpu"

    def get_cache_directory(self) -> Path:
        return self.cache_directory or self.work_directory / "cache"

    def get_config_overrides(self, unit: str) -> dict[str, Any]:
        """Returns the config overrides that make `CONFIG_PATH` train on the `words` or `lines`."""
        overrides = {"data.path": str(self.export_dataset(unit) if self.limit else getattr(self, unit))}
        if self.device == "simulated":
            overrides["data.batch_columns"] = str(_SIMULATED_BATCH_COLUMNS)
        return overrides

    def scale_to_limit(self, size: int, per_image: float) -> int:
        """Returns `size`, capped at `limit * per_image` if `limit` is set."""
        return min(size, max(1, round(self.limit * per_image))) if self.limit else size

    def get_tuning_path(self, name: str) -> Path:
        filename = f"{name}-{self.device}-{count_cores()}-cores-{self.limit or 'all'}.json"
        return self.work_directory / "tuning" / filename

    def export_dataset(self, unit: str, splits: Sequence[str] = _SPLITS) -> Path:
        """Exports the `words` or `lines` as image files that both we and kraken can train on."""
        source: Path = getattr(self, unit)
        directory = self.work_directory / "-".join((unit, source.name, str(self.limit or "all"), *splits))
        with TIMING_LOCK:
            if not (directory / LABELS_FILENAME).exists():
                export_image_files(source, directory, self.limit, splits)
        return directory

    def load_images(self, unit: str, split: str = "test") -> LabeledImages:
        with TIMING_LOCK:
            rows = select_split(
                load_rows(self.export_dataset(unit, [split] if split == "test" else _SPLITS)), split
            )
        return LabeledImages([Path(str(row.image)) for row in rows], [row.text for row in rows])

    def preprocess_images(self, images: LabeledImages, name: str) -> Path:
        """Writes the normalized `images` to an .npz file, for the rows that time only the network.

        `name` must identify `images`, because the file is written once for each `name`.
        """
        path = self.work_directory / f"{name}.npz"

        def write_images() -> None:
            height = self.bundle.architecture.height
            np.savez(
                path, *(normalization.normalize_image(load_grayscale(file), height) for file in images.files)
            )

        with TIMING_LOCK:
            compute_once(path, write_images)
        return path

    def create_candidate(self, target: str, **arguments: Any) -> Candidate:
        environment = {
            "JAX_PLATFORMS": "cuda" if self.device == "cuda" else "cpu",
            POLICY_VARIABLE: (ACCELERATOR if self.is_accelerator else CPU).name,
            "NGI_JAX_CACHE": str(self.get_cache_directory()),
            "JAX_COMPILATION_CACHE_DIR": "",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several workers use one GPU
        }
        candidate = self._build_candidate(Path(sys.executable), target, arguments, environment)
        return replace(candidate, caches_executables=not self.is_accelerator)

    def create_command_candidate(self, *arguments: object) -> Candidate:
        return self.create_candidate(
            "worker:create_command_job", arguments=[str(argument) for argument in arguments]
        )

    def create_baseline(self, target: str, **arguments: Any) -> Candidate:
        environment = {"TORCHINDUCTOR_CACHE_DIR": str(self.get_cache_directory() / "inductor")}
        if self.device == "cuda":  # the only GPU baseline needs just KenLM and a CUDA build of PyTorch
            return self._build_candidate(
                Path(sys.executable), target, arguments | {"device": "cuda"}, environment
            )
        if not (python := self.baseline_directory / "bin" / "python").exists():
            raise FileNotFoundError(
                f"--peers {self.baseline_directory} is not a virtual environment; run benchmarks/get_peers.sh"
            )
        return self._build_candidate(python, target, arguments, environment | MALLOC_ENVIRONMENT)

    def _build_candidate(
        self, python: Path, target: str, arguments: Mapping[str, Any], environment: Mapping[str, str]
    ) -> Candidate:
        on_gpu = self.device == "cuda"
        return Candidate(
            python,
            target,
            arguments,
            environment,
            on_gpu=on_gpu,
            timeout=self.timeout,
            niceness=self.niceness,
        )


def compute_once[T](path: Path, write: Callable[[], T]) -> T:
    """Calls `write`, which writes `path`, once for each `path`, and caches its result."""
    with _locks.setdefault(path, threading.Lock()):
        if path not in _results:
            _results[path] = write()
        return _results[path]


def build_training_command(workdir: Path, overrides: Mapping[str, Any]) -> list[str]:
    options = [f"--config.{name}={value}" for name, value in overrides.items()]
    return [sys.executable, "launch/train.py", f"--config={CONFIG_PATH}", f"--workdir={workdir}", *options]


def export_image_files(
    source: Path, output_directory: Path, limit: int | None, splits: Sequence[str]
) -> None:
    """Writes up to `limit` images of each split as files, each with kraken's `.gt.txt` label file."""
    output_directory.mkdir(parents=True, exist_ok=True)
    rows, label_rows = load_rows(source), []
    for split in splits:
        for index, row in enumerate(sample_evenly(select_split(rows, split), limit or len(rows))):
            file = output_directory / f"{split}-{index}{Path(row.image.name).suffix}"
            file.write_bytes(row.image.read_bytes())
            file.with_suffix(".gt.txt").write_text(row.text, "utf-8")
            label_rows.append((file.name, row.text, split, row.writer))
    with write_atomically(output_directory / LABELS_FILENAME) as temporary:
        temporary.write_bytes(tsv.encode_table(LABELS_HEADER, label_rows))


def sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Returns up to `count` evenly spaced items, so that a sample covers many writers."""
    count = min(max(count, 1), len(items))
    return [items[index * len(items) // count] for index in range(count)]
