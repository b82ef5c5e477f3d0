"""The line detector's network input and output channels, and its model file."""

from pathlib import Path
from typing import Any

from flax import nnx
from jax import Array
from jaxtyping import Float

from core_jax.io.bundle import NetworkBundle
from core_jax.io.source_hash import hash_source_code
from core_jax.nn.params import get_abstract_model
from core_jax.nn.segmentation import SegmentationConfig, SegmentationNetwork
from ngi_jax.detection import maps

SOURCE_HASH = hash_source_code("core_jax", "ngi_jax.detection")


def predict_maps(
    architecture: SegmentationConfig, params: Any, images: Float[Array, "batch height width"]
) -> Float[Array, "batch rows columns channel"]:
    """Returns the channels of `ngi_jax.detection.maps` for images from `maps.normalize_contrast`."""
    graph, _ = get_abstract_model(SegmentationNetwork, architecture, 1, maps.CHANNEL_COUNT)
    return nnx.merge(graph, params)(images[..., None])


class DetectorBundle(NetworkBundle[SegmentationConfig]):
    """A trained line detector."""

    kind = "line detection"
    pretrained_path = Path(__file__).parents[1] / "weights" / "lines.safetensors"
    preprocessing_version = maps.VERSION
    source_hash = SOURCE_HASH
    architecture_class = SegmentationConfig
    storage_dtype = "float32"

    def _get_network_args(self) -> tuple[SegmentationConfig, int, int]:
        return self.architecture, 1, maps.CHANNEL_COUNT

    def _get_abstract_params(self) -> Any:
        return get_abstract_model(SegmentationNetwork, *self._get_network_args())[1]
