"""The loss of `ngi_jax.model.loss` in PyTorch, with no Python loop over frames or tokens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.throughput.baselines.wan import MASK_VALUE, NGRAM_FLOOR, Wan

WIDTH_MULTIPLE = 8


class PaddedBatch(NamedTuple):
    """The lists are on the host, where PyTorch's CTC reads them without waiting for the device."""

    # [batch, height, width / WIDTH_MULTIPLE, WIDTH_MULTIPLE]: the split tells the compiler that the strides
    # divide a dynamic width.
    images: Tensor
    widths: Tensor
    labels: Tensor  # [batch, token], each text followed by at least one 0
    lm_states: Tensor
    frame_counts: list[int]
    text_lengths: list[int]


class WanLoss:
    """Computes a batch's loss in three stages: the encoder, PyTorch's CTC kernel, and the decoder.

    The CTC kernel takes host lists, so it can be in neither a compiled graph nor a CUDA graph.

    Args:
        wan: the network.
        config: the fields of `ngi_jax.model.loss.LossConfig`.
        table: `log_probs` and `next_state` of the n-grams.
        ngram_order: the highest order among those n-grams.
        compile_region: is applied to the encoder and to the decoder.
    """

    def __init__(
        self,
        wan: Wan,
        config: Any,
        table: dict[str, Tensor],
        ngram_order: int,
        compile_region: Callable[[Any], Any],
    ) -> None:
        self._wan, self._config, self._table, self._ngram_order = wan, config, table, ngram_order
        self._encode = compile_region(self._encode_images)
        self._decode = compile_region(self._sum_decoder_loss)

    def __call__(self, batch: PaddedBatch) -> Tensor:
        _mark_dynamic((batch.images, 0, 2), (batch.widths, 0))
        cross_attention_kv, frame_counts, log_probs = self._encode(batch.images, batch.widths)
        ctc_losses, log_alpha = run_ctc(log_probs, batch.labels, batch.frame_counts, batch.text_lengths)
        log_probs = log_probs.detach()
        _mark_dynamic((cross_attention_kv, 0, 2), (frame_counts, 0), (log_probs, 0, 1), (log_alpha, 0, 1, 2))
        _mark_dynamic((batch.labels, 0, 1), (batch.lm_states, 0))
        decoder_loss = self._decode(
            cross_attention_kv, frame_counts, log_probs, log_alpha, batch.labels, batch.lm_states
        )
        token_count = sum(batch.text_lengths) + len(batch.text_lengths)
        return torch.lerp(decoder_loss, ctc_losses.sum(), self._config["ctc_weight"]) / token_count

    def _encode_images(self, images: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cross_attention_kv, frame_counts, ctc_logits = self._wan.encode(images.flatten(2)[:, None], widths)
        return cross_attention_kv, frame_counts, ctc_logits.log_softmax(-1)

    def _sum_decoder_loss(
        self,
        cross_attention_kv: Tensor,
        frame_counts: Tensor,
        log_probs: Tensor,
        log_alpha: Tensor,
        labels: Tensor,
        lm_states: Tensor,
    ) -> Tensor:
        wan, config, is_character = self._wan, self._config, labels != 0
        is_corrupted = (
            torch.rand_like(labels, dtype=torch.float32) < config["teacher_errors"]
        ) & is_character
        tokens = torch.where(is_corrupted, torch.randint_like(labels, 1, log_probs.shape[2]), labels)
        states = compute_ngram_states(self._table["next_state"], lm_states, tokens, self._ngram_order)
        ngram = self._table["log_probs"][states].clamp_(min=NGRAM_FLOOR)
        # The last column of `labels` is 0, so rolling right puts the start token first.
        x = wan.embed(tokens.roll(1, 1), ngram, config["ngram_noise"] * torch.randn_like(ngram))

        positions = wan.arange(labels.shape[1])
        expected_frames = compute_expected_frames(log_probs, log_alpha, labels, frame_counts)
        self_bias = wan.compute_self_attention_bias(positions[:, None] - positions)
        cross_bias = wan.compute_cross_attention_bias(
            frame_counts, cross_attention_kv.shape[2], expected_frames
        )
        return functional.cross_entropy(
            wan.compute_logits(x, ngram, cross_attention_kv, self_bias, cross_bias).flatten(0, 1),
            labels.masked_fill(positions > is_character.sum(1, keepdim=True), -100).flatten(),
            reduction="sum",
            label_smoothing=config["label_smoothing"],
        )


def run_ctc(
    log_probs: Tensor, labels: Tensor, frame_counts: list[int], text_lengths: list[int]
) -> tuple[Tensor, Tensor]:
    """Runs the kernel behind `functional.ctc_loss`, which also returns its forward variables.

    Args:
        log_probs: [batch, frame, vocab].
        labels: [batch, token], one column longer than the longest text.
        frame_counts: each image's frames.
        text_lengths: each text's characters.

    Returns:
        Each image's loss, 0 if its text does not fit its frames; and `log_alpha` [batch, frame, token, 2],
        the log-probability that the frames up to `frame` emit the first `token` characters and end on a
        character (0) or a blank (1). Entries past an image's frames or text are undefined.
    """
    losses, log_alpha = torch._ctc_loss(
        log_probs.transpose(0, 1), labels, frame_counts, text_lengths, 0, True
    )
    log_alpha = functional.pad(log_alpha.detach(), (1, 0), value=MASK_VALUE).unflatten(2, (-1, 2))
    return losses.masked_fill(losses.isinf(), 0), log_alpha


def compute_expected_frames(
    log_probs: Tensor, log_alpha: Tensor, labels: Tensor, frame_counts: Tensor
) -> Tensor:
    """Returns `wan_ctc.compute_expected_frame` before each label, [batch, token], from `log_alpha`."""
    frames, positions = (torch.arange(size, device=labels.device) for size in log_alpha.shape[1:3])
    counts = frame_counts[:, None, None]
    is_defined = (frames[:, None] < counts) & (positions <= (labels != 0).sum(1)[:, None, None])
    log_alpha = torch.where(is_defined[..., None], log_alpha, MASK_VALUE).clamp_(min=MASK_VALUE)
    log_scale = log_alpha.amax((1, 3), keepdim=True).clamp_(
        min=MASK_VALUE / 2
    )  # an impossible prefix stays 0
    on_character, on_blank = (log_alpha - log_scale).exp_().unbind(3)

    # Entry t of the forward variables is followed by frame t + 1, or by the end of the image.
    probs = log_probs.exp()
    any_character = probs[..., 1:].sum(2, keepdim=True)
    last_character = probs.gather(2, labels.roll(1, 1)[:, None].expand(-1, probs.shape[1], -1))
    other_character = (any_character - last_character).relu_()
    start_probs = on_blank * any_character.roll(-1, 1) + on_character * other_character.roll(-1, 1)
    next_frames = frames[:, None] + 1
    weights = torch.where(
        next_frames == counts, on_blank + on_character + 1e-30, start_probs * (next_frames < counts)
    )
    # Only the first character can begin at frame 0. Its weight gets the scale of the others.
    first_weight = any_character[:, 0] / probs[:, 0, :1].clamp(min=1e-30) * (positions == 0)
    return (weights * next_frames).sum(1) / (weights.sum(1) + first_weight)


def compute_ngram_states(next_state: Tensor, start_states: Tensor, tokens: Tensor, order: int) -> Tensor:
    """Returns the state before each of `tokens`, [batch, token], from the `order - 1` tokens before it.

    That is exact for a plain n-gram. With spelling variants a few states depend on earlier tokens too.
    """
    is_first = torch.arange(tokens.shape[1], device=tokens.device) == 0
    states = start_states = start_states[:, None].expand_as(tokens)
    for _ in range(order - 1):
        states = torch.where(is_first, start_states, next_state[states, tokens].roll(1, 1))
    return states


def _mark_dynamic(*tensors_and_axes: tuple[Any, ...]) -> None:
    """One graph then serves all shapes. `dynamic=True` would make the layer sizes symbolic too."""
    for tensor, *axes in tensors_and_axes:
        torch._dynamo.maybe_mark_dynamic(tensor, axes)
