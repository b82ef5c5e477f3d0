"""A trained handwriting model and its serialization."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from core_jax.config import build_config
from core_jax.io.bundle import BaseModelBundle
from core_jax.io.model_file import flatten_params, unflatten_params
from core_jax.io.source_hash import hash_source_code
from core_jax.nn.params import get_abstract_model
from lm import NgramModel
from ngi_jax.confidence import Calibration
from ngi_jax.model.search import SearchConfig
from ngi_jax.model.wan import Wan, WanConfig
from ngi_jax.preprocessing import normalization

PRETRAINED_PATH = Path(__file__).parent / "weights" / "general.safetensors"
SOURCE_HASH = hash_source_code("core_jax", "lm", "ngi_jax")  # for cache keys; covers all traced code


@dataclass(frozen=True, eq=False)
class ModelBundle(BaseModelBundle):
    """A trained handwriting model.

    Attributes:
        architecture: the network's config.
        alphabet: the characters that the model can emit, in token order.
        params: the network's parameter tree.
        ngram: the default LM, which is injected unless the user passes another.
        search: the beam search weights.
        calibration: the confidence calibrations, by `confidence.get_calibration_key`.
        is_ngram_pruned: whether training removed the rare n-grams of all private labels from `ngram`.
    """

    kind = "handwriting"
    pretrained_path = PRETRAINED_PATH
    named_paths: ClassVar[Mapping[str, Path]] = {"small": PRETRAINED_PATH.with_name("small.safetensors")}
    preprocessing_version = normalization.VERSION
    source_hash = SOURCE_HASH

    architecture: WanConfig
    alphabet: str
    params: dict[Any, Any]
    ngram: NgramModel
    search: SearchConfig
    calibration: dict[str, Calibration] = field(default_factory=dict)
    is_ngram_pruned: bool = False

    @classmethod
    def _deserialize(cls, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        ngram_arrays = {
            name.removeprefix("ngram/"): array for name, array in arrays.items() if name.startswith("ngram/")
        }
        return cls(
            build_config(WanConfig, metadata["architecture"]),
            metadata["alphabet"],
            unflatten_params(arrays)["weights"],
            NgramModel.from_arrays(ngram_arrays),
            build_config(SearchConfig, metadata["search"]),
            {key: Calibration(**values) for key, values in metadata.get("calibration", {}).items()},
            metadata.get("is_ngram_pruned", False),
        )

    def _serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        metadata = {
            "architecture": asdict(self.architecture),
            "alphabet": self.alphabet,
            "preprocessing": {"version": self.preprocessing_version, "height": self.architecture.height},
            "search": asdict(self.search),
            "calibration": {key: calibration._asdict() for key, calibration in self.calibration.items()},
            "is_ngram_pruned": self.is_ngram_pruned,
        }
        return metadata, flatten_params({"weights": self.params, "ngram": self.ngram.to_arrays()})

    def _get_network_args(self) -> tuple[WanConfig, int]:
        return self.architecture, len(self.alphabet) + 1

    def _get_abstract_params(self) -> Any:
        return get_abstract_model(Wan, *self._get_network_args())[1]
