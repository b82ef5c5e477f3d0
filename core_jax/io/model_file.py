"""The model file format: one safetensors file with a JSON description and a checksum in its metadata."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax.nnx.traversals import unflatten_mapping

from core_jax.io import disk_cache
from core_jax.io.atomic_write import write_atomically
from core_jax.io.storage import describe_remote_errors, is_remote, parse_path

FORMAT_VERSION = 1
FILE_NAME = "model.safetensors"  # in a training run's directory


def save(
    path: str | os.PathLike[str], kind: str, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Writes a model file atomically.

    Args:
        path: a local path or a `gs://` URL.
        kind: the model type, which `load` checks, such as "handwriting".
        description: JSON-serializable metadata.
        arrays: the tensors, by name.
    """
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    description_json = json.dumps(description, ensure_ascii=False)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "description": description_json,
        "sha256": _compute_checksum(description_json, arrays),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata))


def load(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Reads a model file and verifies its checksum.

    Args:
        path: a model file or a run directory, local or a `gs://` URL.
        kind: the expected model type.

    Returns:
        The description, and the tensors by name.

    Raises:
        OSError: the file is missing or cannot be downloaded.
        ValueError: the file is corrupt, is of another `kind`, or has a newer format version.
    """
    path = _resolve_model_path(path)
    try:
        with _fetch_file(path) as local_path, safetensors.safe_open(local_path, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version", "")
            if not version.isdecimal() or metadata.get("kind") != kind:
                raise ValueError(f"{path}: this is not a {kind} model")
            if int(version) > FORMAT_VERSION:
                raise ValueError(
                    f"{path}: the model has format version {version} and this release supports up to "
                    f"{FORMAT_VERSION}; upgrade the package"
                )
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: this is not a model file, or it is corrupt ({error})") from error
    if _compute_checksum(metadata.get("description", ""), arrays) != metadata.get("sha256"):
        raise ValueError(f"{path}: the model file is corrupt (its checksum does not match)")
    return json.loads(metadata["description"]), arrays


@contextmanager
def open_model(
    path: str | os.PathLike[str], kind: str, preprocessing_version: int
) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Loads a model file, and prefixes its path to errors from the block that builds the model.

    Args:
        path: as for `load`.
        kind: the expected model type.
        preprocessing_version: the image preprocessing version that the model must have been trained with.

    Yields:
        The result of `load`.

    Raises:
        ValueError: as for `load`, or the preprocessing version differs, or the block fails on the contents.
    """
    description, arrays = load(path, kind)
    try:
        if (version := description["preprocessing"]["version"]) != preprocessing_version:
            raise ValueError(
                f"it needs image preprocessing version {version}, and this release has version "
                f"{preprocessing_version}; upgrade the package"
            )
        yield description, arrays
    except KeyError as error:
        raise ValueError(f"{_resolve_model_path(path)}: the model lacks {error}") from error
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(
            f"{_resolve_model_path(path)}: this release cannot use the model ({error})"
        ) from error


def check_weights(
    params: Any, get_abstract_params: Callable[[], Any], architecture: object, source_hash: str
) -> None:
    """Checks that `params` are finite and have the paths and shapes that the network expects.

    Computing the expected shapes traces the network, which inference otherwise avoids, so a successful shape
    check is cached on disk.

    Args:
        params: the loaded parameter tree.
        get_abstract_params: returns the expected parameter tree. Only its paths and shapes are used.
        architecture: the network's constructor arguments. Its `repr` is part of the cache key.
        source_hash: `hash_source_code` of the packages that define the network, also part of the cache key.

    Raises:
        ValueError: a weight is not finite, is missing, is unexpected or has the wrong shape.
    """
    weights = flatten_params(params)
    if name := next((name for name, array in weights.items() if not np.isfinite(array).all()), None):
        raise ValueError(f"the weight {name} is not finite")
    actual_shapes = {name: array.shape for name, array in weights.items()}
    key = hashlib.sha256(repr((source_hash, architecture, actual_shapes)).encode()).hexdigest()
    if disk_cache.find_entry("checked", key):
        return
    expected_shapes = {name: leaf.shape for name, leaf in flatten_params(get_abstract_params()).items()}
    for name in expected_shapes | actual_shapes:
        if name not in actual_shapes:
            raise ValueError(f"the weight {name} is missing")
        if name not in expected_shapes:
            raise ValueError(f"the weight {name} is not a parameter of the network")
        if actual_shapes[name] != expected_shapes[name]:
            raise ValueError(
                f"the weight {name} has the shape {actual_shapes[name]}, not {expected_shapes[name]}"
            )
    with suppress(OSError), disk_cache.write_entry("checked", key):
        pass  # the entry has no content, and its checksum covers the key


def flatten_params(tree: Any) -> dict[str, Any]:
    """Returns the leaves of `tree` in tree order, keyed by paths such as `encoder/layers/0/conv/kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def unflatten_params(arrays: Mapping[str, np.ndarray]) -> dict[Any, Any]:
    """Inverts `flatten_params`. Decimal path components become integer keys, as in `nnx.List`."""
    paths = (tuple(int(key) if key.isdecimal() else key for key in name.split("/")) for name in arrays)
    return unflatten_mapping(dict(zip(paths, arrays.values(), strict=True)))


def _resolve_model_path(path: str | os.PathLike[str]) -> Path:
    with describe_remote_errors(path := parse_path(path)):
        return path / FILE_NAME if path.is_dir() else path


@contextmanager
def _fetch_file(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary download if it is remote."""
    if not is_remote(path):
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such model file")
        yield path
        return
    with describe_remote_errors(path):
        content = path.read_bytes()
    with tempfile.TemporaryDirectory() as directory:
        (local_path := Path(directory, FILE_NAME)).write_bytes(content)
        yield local_path


def _compute_checksum(description: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
