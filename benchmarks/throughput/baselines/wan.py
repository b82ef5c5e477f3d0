"""WAN in PyTorch, with the weights of one of our model files. It supports gated injection with CTC."""

import json
import math
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

MASK_VALUE = -1e9
NGRAM_FLOOR = math.log(1e-4)
_BIAS_ALIGNMENT = 8  # elements; the row alignment of a bias that the fused attention kernel requires


class EncoderOutputs(NamedTuple):
    cross_attention_kv: Tensor  # [batch, layer, frame, key and value]
    frame_counts: Tensor
    ctc_logits: Tensor


def load_model(path: str, device: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns a model's metadata and weights.

    Each kernel is reshaped to [outputs, inputs], which Muon requires and which is the channels-last memory
    layout of a convolution.
    """
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # as XLA does
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each shape, and shapes vary here
    with safe_open(path, "pt", device) as file:
        metadata = json.loads(file.metadata()["description"])
        names = [name for name in list(file.keys()) if name.startswith("weights/")]
        weights = {name.removeprefix("weights/"): file.get_tensor(name) for name in names}
    injection, has_ctc = (metadata["architecture"][key] for key in ("injection", "ctc"))
    if injection != "gated" or not has_ctc:
        raise ValueError(
            f"the PyTorch WAN needs injection='gated' and ctc=True, got {injection!r} and {has_ctc}"
        )
    kernels = {
        name: weight.flatten(0, -2).T.contiguous()
        for name, weight in weights.items()
        if name.endswith("/kernel")
    }
    return metadata, weights | kernels


class Wan:
    """`encoder_dtype` is the dtype of the convolutions, and `decoder_dtype` that of the decoder blocks.

    Attributes:
        weights: each weight in the dtype that it is used in.
    """

    def __init__(
        self,
        architecture: Any,
        weights: dict[str, Tensor],
        encoder_dtype: str,
        decoder_dtype: str,
        training: bool = False,
    ) -> None:
        def cast_weight(name: str, weight: Tensor) -> Tensor:
            if name.startswith("encoder/"):
                return weight.to(getattr(torch, encoder_dtype))
            is_linear = name.startswith(("decoder/", "sequence_encoder/")) and not name.endswith("/scale")
            return weight.to(getattr(torch, decoder_dtype)) if is_linear else weight

        self.weights = {name: cast_weight(name, weight) for name, weight in weights.items()}
        self._layer_specs, config = architecture["encoder"], architecture["decoder"]
        self._sequence_layer_count = architecture.get("sequence_layers", 0)
        self.layer_count, self.head_count, self.window = config["layers"], config["heads"], config["window"]
        self._dropout = config["dropout"] if training else 0.0
        self.decoder_dtype, self._device = getattr(torch, decoder_dtype), weights["frame_norm/scale"].device
        self._slopes = 16 ** -(self.arange(self.head_count)[:, None] / self.head_count)

    def arange(self, length: int) -> Tensor:
        # Not `torch.set_default_device`, which would add Python overhead to every call.
        return torch.arange(length, device=self._device)

    def encode(self, images: Tensor, widths: Tensor) -> EncoderOutputs:
        x = images.permute(0, 2, 3, 1).to(self.weights["encoder/layers/0/conv/kernel"].dtype)
        for layer, spec in enumerate(self._layer_specs):
            if layer == 0 or spec[4] > 1:
                widths = (widths + (spec[4] - 1)) // spec[4]
                mask = (self.arange(x.shape[2] // spec[4]) < widths[:, None])[:, None, :, None].to(x.dtype)
            x = self._convolve(f"encoder/layers/{layer}", spec, x, widths, mask)
        x = self._encode_sequence(x[:, 0], widths) if self._sequence_layer_count else x[:, 0]
        scale, bias = self.weights["frame_norm/scale"], self.weights["frame_norm/bias"]
        x = self._apply_dropout(functional.layer_norm(x.float(), scale.shape, scale, bias, 1e-6))
        features = x.to(self.decoder_dtype)
        cross_attention_kv = [
            self._apply_linear(f"decoder/blocks/{layer}/cross_attention/key_value", features)
            for layer in range(self.layer_count)
        ]
        return EncoderOutputs(
            torch.stack(cross_attention_kv, 1), widths, self._apply_float32_linear("ctc_head", x)
        )

    def embed(self, previous_tokens: Tensor, ngram: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        centered = ngram - ngram.mean(-1, keepdim=True)
        return (
            functional.embedding(previous_tokens, self.weights["characters/embedding"])
            + self._apply_float32_linear("injection/probs_input", ngram.exp() + noise)
            + self._apply_float32_linear("injection/logs_input", centered / 4 + noise)
        )

    def compute_self_attention_bias(self, distances: Tensor) -> Tensor:
        """Maps [query, source] relative positions to a bias of shape [query * heads, source]."""
        is_visible = (distances >= 0) & (distances < self.window)
        return torch.where(is_visible[:, None], -distances[:, None] * self._slopes, MASK_VALUE).flatten(0, 1)

    def compute_cross_attention_bias(
        self, frame_counts: Tensor, length: int, expected_frames: Tensor
    ) -> Tensor:
        """Maps [batch, query] expected frames to a bias of shape [batch, 1, query * heads, frame]."""
        positions = self.arange(length)
        bias = (positions - expected_frames[..., None, None]).abs_() * -self._slopes
        return bias.flatten(1, 2)[:, None].masked_fill_(
            positions >= frame_counts[:, None, None, None], MASK_VALUE
        )

    def compute_logits(
        self,
        x: Tensor,
        ngram: Tensor,
        cross_attention_kv: Tensor,
        self_bias: Tensor,
        cross_bias: Tensor,
        cache: Tensor | None = None,
        time: int = 0,
    ) -> Tensor:
        """Runs the decoder on `x`, and returns logits with the same leading axes.

        Without `cache`, these are [batch, time]. With it, they are [batch, beam] for the tokens at `time`,
        and `cache`, a ring buffer of shape [batch, beam, layer, window, key and value], is updated in place.
        """
        self_bias, cross_bias = self_bias.to(self.decoder_dtype), cross_bias.to(self.decoder_dtype)
        for layer in range(self.layer_count):
            block = f"decoder/blocks/{layer}"
            queries = self._apply_rms_norm(f"{block}/self_norm", x).to(self.decoder_dtype)
            sources = self._apply_linear(f"{block}/self_attention/key_value", queries)
            if cache is not None:
                cache[:, :, layer, time % self.window] = sources
                queries = queries.flatten(0, 1)[:, None]
                sources = cache[:, :, layer, : time + 1].flatten(0, 1)
            x = x + self._apply_dropout(
                self._attend(f"{block}/self_attention", queries, sources, self_bias)
            ).view_as(x)
            queries = self._apply_rms_norm(f"{block}/cross_norm", x)
            x = x + self._apply_dropout(
                self._attend(f"{block}/cross_attention", queries, cross_attention_kv[:, layer], cross_bias)
            )
            x = x + self._apply_dropout(self._apply_mlp(block, x))
        x = self._apply_rms_norm("decoder/norm", x)
        gate = functional.softplus(self._apply_float32_linear("injection/gate_head", x))
        return torch.addcmul(self._apply_float32_linear("output_head", x), gate, ngram)

    def _encode_sequence(self, frames: Tensor, frame_counts: Tensor) -> Tensor:
        """Adds the output of the self-attention layers, which run on pairs of frames."""
        padded = functional.pad(frames, (0, 0, 0, frames.shape[1] % 2))
        x = self._apply_linear("sequence_encoder/merge", padded.unflatten(1, (-1, 2)).flatten(2)).float()
        positions, heads = self.arange(x.shape[1]), self.arange(4)[:, None]
        distances = (positions - positions[:, None, None]) * (heads // 2 * 2 - 1)  # toward each head's side
        bias = torch.where(distances >= 0, -distances * 0.25 ** (heads % 2) / 2, MASK_VALUE).flatten(0, 1)
        is_padding = 2 * positions >= frame_counts[:, None, None, None]
        bias = torch.where(is_padding, MASK_VALUE, bias).to(self.decoder_dtype)
        for layer in range(self._sequence_layer_count):
            block = f"sequence_encoder/blocks/{layer}"
            queries = self._apply_rms_norm(f"{block}/self_norm", x)
            sources = self._apply_linear(f"{block}/self_attention/key_value", queries)
            x = x + self._attend(f"{block}/self_attention", queries, sources, bias)
            x = x + self._apply_mlp(block, x)
        x = self._apply_linear("sequence_encoder/split", self._apply_rms_norm("sequence_encoder/norm", x))
        return frames + x.view_as(padded)[:, : frames.shape[1]]

    def _convolve(self, name: str, spec: list[int], x: Tensor, widths: Tensor, mask: Tensor) -> Tensor:
        """Applies one encoder layer to `x`, [batch, height, width, channels]."""
        channels, sizes, strides = spec[0], spec[1:3], spec[3:]
        kernel = self.weights[f"{name}/conv/kernel"].view(channels, *sizes, -1).permute(0, 3, 1, 2)
        vertical_padding, horizontal_padding = (
            size - stride for size, stride in zip(sizes, strides, strict=True)
        )
        padded = (
            functional.pad(x, (0, 0, 0, horizontal_padding % 2, 0, vertical_padding % 2))
            if vertical_padding % 2 or horizontal_padding % 2
            else x
        )
        bias, margins = self.weights[f"{name}/conv/bias"], (vertical_padding // 2, horizontal_padding // 2)
        has_fused_kernels = x.is_cuda or torch.compiler.is_compiling()
        if has_fused_kernels and x.shape[3] == 1:  # tensor cores cannot convolve a single channel
            padded = functional.pad(padded[..., 0], (margins[1], margins[1], margins[0], margins[0]))
            patches = padded.unfold(1, sizes[0], strides[0]).unfold(2, sizes[1], strides[1])
            y = self._apply_linear(f"{name}/conv", patches.flatten(3))
        else:
            y = functional.conv2d(padded.permute(0, 3, 1, 2), kernel, bias, strides, margins)
            y = y.permute(0, 2, 3, 1)

        if f"{name}/context/kernel" in self.weights:
            mean = x.sum((1, 2), dtype=torch.float32) / (widths.clamp(min=1) * x.shape[1])[:, None]
            y = y + self._apply_linear(f"{name}/context", mean)[:, None, None]

        if (scale := self.weights.get(f"{name}/norm/scale")) is None:
            return (y * mask).relu_()
        if has_fused_kernels:
            y = (functional.rms_norm(y, (channels,), scale, 1e-4) * mask).relu_()
        else:
            # Folding the mask into the norm's factor takes fewer passes over the tensor than `rms_norm`.
            mean_square = torch.linalg.vector_norm(y, dim=3, keepdim=True) ** 2 / channels
            factor = mask * torch.rsqrt(mean_square + 1e-4)
            y = (y * factor * scale if y.requires_grad else y.mul_(factor).mul_(scale)).relu_()
        return x + y if x.shape[3] == channels and max(strides) == 1 else y

    def _attend(self, name: str, x: Tensor, sources: Tensor, bias: Tensor) -> Tensor:
        """Applies multi-query attention, passing the heads to the fused kernel as queries of one head."""
        if torch.compiler.is_compiling():  # else the GPU's aligned and unaligned lengths each get a graph
            length = sources.shape[1]
            padding = (length + _BIAS_ALIGNMENT - 1) // _BIAS_ALIGNMENT * _BIAS_ALIGNMENT - length
            sources = functional.pad(sources, (0, 0, 0, padding))
            bias = functional.pad(bias, (0, padding), value=MASK_VALUE)
        keys, values = sources[:, None].chunk(2, -1)
        queries = self._apply_linear(f"{name}/query", x).view(x.shape[0], 1, -1, keys.shape[-1])
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        return self._apply_linear(f"{name}/out", attended.reshape(x.shape))

    def _apply_mlp(self, block: str, x: Tensor) -> Tensor:
        hidden = self._apply_linear(f"{block}/expand", self._apply_rms_norm(f"{block}/feed_norm", x))
        return self._apply_linear(f"{block}/contract", hidden.relu_())

    def _apply_linear(self, name: str, x: Tensor) -> Tensor:
        kernel = self.weights[f"{name}/kernel"]
        return functional.linear(x.to(kernel.dtype), kernel, self.weights.get(f"{name}/bias"))

    def _apply_float32_linear(self, name: str, x: Tensor) -> Tensor:
        return self._apply_linear(name, x).float()

    def _apply_rms_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weights[f"{name}/scale"], 1e-6)

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self._dropout) if self._dropout else x
