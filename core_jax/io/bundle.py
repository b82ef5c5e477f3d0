"""The base class of trained models, which loads, validates and saves their files."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from core_jax.config import build_config
from core_jax.io import model_file


class BaseModelBundle(ABC):
    """A network's parameters together with everything else that inference needs."""

    kind: ClassVar[str]  # stored in the file, so that another model's file is rejected
    pretrained_path: ClassVar[Path]
    named_paths: ClassVar[Mapping[str, Path]] = {}  # further pretrained models
    preprocessing_version: ClassVar[int]
    source_hash: ClassVar[str]  # of the packages that define the network

    params: dict[Any, Any]

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Loads a model, and checks its parameters against its architecture.

        Args:
            path: a model file or a run directory, local or `gs://`. None and "shipped" select the
                pretrained model, and a key of `named_paths` another one unless a model has that path.

        Returns:
            The model, with float32 parameters in host memory.

        Raises:
            OSError: `path` does not exist or cannot be read.
            ValueError: the file is corrupt, is another kind of model, or needs a newer release.
        """
        with model_file.open_model(cls.resolve_path(path), cls.kind, cls.preprocessing_version) as content:
            bundle = cls._deserialize(*content)
            model_file.check_weights(
                bundle.params, bundle._get_abstract_params, bundle._get_network_args(), cls.source_hash
            )
        return bundle

    @classmethod
    def resolve_path(cls, path: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
        """Returns the file of a pretrained model if `path` selects one, and otherwise `path`."""
        if path is None or path == "shipped":
            return cls.pretrained_path
        if isinstance(path, str) and path in cls.named_paths:
            is_own_model = Path(path).is_file() or Path(path, model_file.FILE_NAME).is_file()
            return path if is_own_model else cls.named_paths[path]
        return path

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model atomically to the safetensors file `path`, local or `gs://`."""
        model_file.save(path, self.kind, *self._serialize())

    @classmethod
    @abstractmethod
    def _deserialize(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self: ...

    @abstractmethod
    def _serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the JSON metadata, and the arrays by name."""

    @abstractmethod
    def _get_network_args(self) -> tuple[Any, ...]:
        """Returns the arguments of the network's constructor, which determine the parameter shapes."""

    @abstractmethod
    def _get_abstract_params(self) -> Any:
        """Returns the expected shape of each parameter."""


@dataclass(frozen=True, eq=False)
class NetworkBundle[ConfigT](BaseModelBundle):
    """A model that consists of a network alone.

    Attributes:
        architecture: the network's config.
        params: the network's float32 parameter tree. The file stores it in `storage_dtype`.
    """

    architecture_class: ClassVar[type[Any]]
    storage_dtype: ClassVar[str]

    architecture: ConfigT
    params: dict[Any, Any]

    @classmethod
    def _deserialize(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        params = model_file.unflatten_params({name: x.astype(np.float32) for name, x in arrays.items()})
        return cls(build_config(cls.architecture_class, metadata["architecture"]), params)

    def _serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        architecture: Any = self.architecture
        metadata = {
            "architecture": asdict(architecture),
            "preprocessing": {"version": self.preprocessing_version},
        }
        arrays = model_file.flatten_params(self.params)
        return metadata, {name: np.asarray(x, self.storage_dtype) for name, x in arrays.items()}
