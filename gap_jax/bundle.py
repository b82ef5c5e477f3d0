"""A trained table model and its serialization."""

from pathlib import Path
from typing import Any

from core_jax.io.bundle import NetworkBundle
from core_jax.io.source_hash import hash_source_code
from core_jax.nn.params import get_abstract_model
from gap_jax import preprocessing
from gap_jax.model.network import Network, NetworkConfig

PRETRAINED_PATH = Path(__file__).parent / "weights" / "tables.safetensors"
SOURCE_HASH = hash_source_code("core_jax", "gap_jax")  # for cache keys; covers all traced code


class ModelBundle(NetworkBundle[NetworkConfig]):
    """A trained table model."""

    kind = "table"
    pretrained_path = PRETRAINED_PATH
    preprocessing_version = preprocessing.VERSION
    source_hash = SOURCE_HASH
    architecture_class = NetworkConfig
    storage_dtype = "float16"

    def _get_network_args(self) -> tuple[NetworkConfig]:
        return (self.architecture,)

    def _get_abstract_params(self) -> Any:
        return get_abstract_model(Network, *self._get_network_args())[1]
