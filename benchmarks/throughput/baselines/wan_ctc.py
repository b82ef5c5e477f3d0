"""The CTC prefix scores of `ngi_jax.model.ctc` in PyTorch, with no Python loop over frames."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_PROBABILITY_FLOOR, _EPSILON = 1e-8, 1e-30


class Emissions(NamedTuple):
    probs: Tensor  # [batch, vocab, frame]
    non_blank_probs: Tensor  # [batch, 1, frame], the probability of any character
    frame_counts: Tensor


class Prefix(NamedTuple):
    on_character: Tensor  # [batch, beam, boundary]
    on_blank: Tensor
    last_token: Tensor  # [batch, beam]
    last_token_probs: Tensor  # [batch, beam, frame], the probability of the last token


def compute_emissions(logits: Tensor, frame_counts: Tensor) -> Emissions:
    frame_mask = torch.arange(logits.shape[1], device=frame_counts.device) < frame_counts[:, None]
    blank = torch.eye(logits.shape[2], device=frame_counts.device)[0]
    probs = torch.where(frame_mask[..., None], logits.softmax(-1) + _PROBABILITY_FLOOR, blank).mT.contiguous()
    return Emissions(probs, probs[:, 1:].sum(1, keepdim=True), frame_counts)


def create_empty_prefix(emissions: Emissions, beam_size: int) -> Prefix:
    blanks = emissions.probs[:, :1].expand(-1, beam_size, -1)
    on_blank = functional.pad(blanks, (1, 0), value=1).cumprod(-1)
    return Prefix(
        torch.zeros_like(on_blank), on_blank, blanks.new_zeros(blanks.shape[:2], dtype=torch.long), blanks
    )


def extend_prefix(emissions: Emissions, prefix: Prefix, tokens: Tensor) -> Prefix:
    batch_indices = torch.arange(len(tokens), device=tokens.device)[:, None]
    character, blank = emissions.probs[batch_indices, tokens], emissions.probs[:, :1]
    entry_probs = prefix.on_blank + prefix.on_character * (tokens != prefix.last_token)[..., None]
    start_probs = entry_probs[..., :-1] * character
    on_character = _solve_linear_recurrence(
        character, start_probs / (start_probs.sum(-1, keepdim=True) + _EPSILON)
    )
    return Prefix(
        on_character, _solve_linear_recurrence(blank, on_character[..., :-1] * blank), tokens, character
    )


def compute_next_log_probs(emissions: Emissions, prefix: Prefix) -> Tensor:
    total = prefix.on_character + prefix.on_blank
    probs = total[..., :-1] @ emissions.probs.mT
    probs.scatter_(
        2,
        prefix.last_token[..., None],
        (prefix.on_blank[..., :-1] * prefix.last_token_probs).sum(-1, keepdim=True),
    )
    probs[..., 0] = total[..., -1] + _EPSILON
    return torch.log(probs / probs.sum(-1, keepdim=True) + _EPSILON)


def compute_expected_frame(emissions: Emissions, prefix: Prefix) -> Tensor:
    other_probs = (emissions.non_blank_probs - prefix.last_token_probs).relu_()
    start_probs = (
        prefix.on_blank[..., :-1] * emissions.non_blank_probs + prefix.on_character[..., :-1] * other_probs
    )
    end_probs = prefix.on_blank[..., -1] + prefix.on_character[..., -1] + _EPSILON
    positions = torch.arange(start_probs.shape[-1], dtype=start_probs.dtype, device=start_probs.device)
    return (start_probs @ positions + end_probs * emissions.frame_counts[:, None]) / (
        start_probs.sum(-1) + end_probs
    )


def _solve_linear_recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """Solves x[t + 1] = factors[t] * x[t] + terms[t], x[0] = 0, by a parallel scan. Overwrites `terms`."""
    span = 1
    while span < terms.shape[-1]:
        factors = factors[..., 1:] if span == 1 else factors[..., span // 2 :] * factors[..., : -(span // 2)]
        terms[..., span:].add_(factors * terms[..., :-span])
        span *= 2
    return functional.pad(terms, (1, 0))
