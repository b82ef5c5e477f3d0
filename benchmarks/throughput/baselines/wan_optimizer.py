"""Gradient clipping, Muon and AdamW in PyTorch, on flat float32 buffers, so that a step is few kernels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The constants of `core_jax.training.muon`, which cannot be imported without JAX.
_MOMENTUM, _QUINTIC, _ITERATIONS, _RMS = 0.9, (3.4445, -4.7750, 2.0315), 5, 0.2
_HIDDEN, _MATRIX, _VECTOR = range(3)  # updated by Muon, by AdamW, and by AdamW without weight decay


class Optimizer:
    """Keeps float32 master weights, and copies them into the network's after each update.

    Args:
        master_weights: the initial float32 weights.
        weights: the network's, which may be bfloat16, under the same names.
        config: the fields of `core_jax.training.optimiser.OptimizerConfig`.
        muon_dtype: the dtype of Muon's matmuls. `torch.optim.Muon` requires bfloat16, which is many
            times slower than the rest of the step on a CPU without bfloat16 instructions.
        compile_region: is applied to Muon's orthogonalization.

    Attributes:
        parameters: `weights` in the order in which `apply_gradients` takes their gradients.
    """

    def __init__(
        self,
        master_weights: dict[str, Tensor],
        weights: dict[str, Tensor],
        config: Any,
        muon_dtype: torch.dtype,
        compile_region: Callable[[Any], Any],
    ) -> None:
        if config["name"] != "muon":
            raise ValueError(f"the PyTorch step needs the optimizer muon, got {config['name']!r}")
        groups = {name: _get_group(name, weight) for name, weight in weights.items()}
        names = sorted(weights, key=groups.__getitem__)
        self.parameters = [weights[name].requires_grad_() for name in names]
        self._config = config

        master = torch.cat([master_weights[name].detach().flatten() for name in names])
        self._gradient = torch.zeros_like(master)
        self._master_views, self._gradient_views = map(self._split_by_parameter, (master, self._gradient))
        self._indices_by_dtype = defaultdict(list)
        for index, parameter in enumerate(self.parameters):
            self._indices_by_dtype[parameter.dtype].append(index)

        sizes = [sum(weights[name].numel() for name in names if groups[name] == group) for group in range(3)]
        self._hidden, matrices, vectors = master.split(sizes)
        self._hidden_gradient, matrices.grad, vectors.grad = self._gradient.split(sizes)
        self._adam = torch.optim.AdamW(
            [{"params": [matrices]}, {"params": [vectors], "weight_decay": 0.0}],
            config["learning_rate"],
            betas=(0.9, 0.98),
            weight_decay=config["weight_decay"],
            fused=True,
        )
        self._momentum = torch.zeros_like(self._hidden)
        shapes = [weights[name].shape for name in names if groups[name] == _HIDDEN]
        muon = BatchedMuon(shapes, muon_dtype, master.device, pad_to_one_batch=master.is_cuda)
        self._compute_muon_update = compile_region(muon.compute_update)

    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        learning_rate, weight_decay = self._config["learning_rate"], self._config["weight_decay"]
        with torch.no_grad():
            self._copy_tensors(self._gradient_views, gradients)
            self._gradient *= (self._config["clip_norm"] / self._gradient.norm()).clamp_(max=1)
            self._adam.step()
            self._momentum.lerp_(self._hidden_gradient, 1 - _MOMENTUM)
            update = self._compute_muon_update(self._hidden_gradient.lerp(self._momentum, _MOMENTUM))
            self._hidden.mul_(1 - learning_rate * weight_decay).sub_(update, alpha=learning_rate)
            self._copy_tensors(self.parameters, self._master_views)

    def _split_by_parameter(self, flat: Tensor) -> list[Tensor]:
        chunks = flat.split([parameter.numel() for parameter in self.parameters])
        return [chunk.view_as(parameter) for chunk, parameter in zip(chunks, self.parameters, strict=True)]

    def _copy_tensors(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        """`_foreach_copy_` is one kernel only if each list has one dtype."""
        for indices in self._indices_by_dtype.values():
            torch._foreach_copy_([targets[index] for index in indices], [sources[index] for index in indices])


class BatchedMuon:
    """Orthogonalizes matrices of `shapes`, which are concatenated in one vector, with batched matmuls.

    With `pad_to_one_batch`, all are zero-padded into one batch, which changes no value and suits a GPU.
    Otherwise each shape is a batch.
    """

    def __init__(
        self, shapes: Sequence[torch.Size], dtype: torch.dtype, device: torch.device, pad_to_one_batch: bool
    ) -> None:
        sizes = [shape.numel() for shape in shapes]
        total = sum(sizes)  # also the index of the zero that padding reads
        batches = defaultdict(list)
        for shape, indices in zip(shapes, torch.arange(total).split(sizes), strict=True):
            wide = indices.view(shape) if shape[0] <= shape[1] else indices.view(shape).T
            row_count, column_count = (
                (max(map(reduce, shapes)) for reduce in (min, max)) if pad_to_one_batch else wide.shape
            )
            padding = 0, column_count - wide.shape[1], 0, row_count - wide.shape[0]
            batches[row_count, column_count].append(functional.pad(wide, padding, value=total))
        gather_indices = [torch.stack(batch) for batch in batches.values()]
        inverse_indices = torch.cat([indices.flatten() for indices in gather_indices]).argsort()[:total]
        scales = torch.cat([torch.full((shape.numel(),), _RMS * max(shape) ** 0.5) for shape in shapes])

        self._dtype, self._scales = dtype, scales.to(device)
        self._gather_indices = [indices.to(device, torch.int32) for indices in gather_indices]
        self._inverse_indices = inverse_indices.to(device, torch.int32)
        for constant in (*self._gather_indices, self._inverse_indices, self._scales):
            torch._dynamo.mark_static_address(constant)

    def compute_update(self, directions: Tensor) -> Tensor:
        """Returns the update for a learning rate of 1, in the layout of `directions`."""
        padded = functional.pad(directions.to(self._dtype), (0, 1))
        updates = [_orthogonalize(padded[indices]).flatten() for indices in self._gather_indices]
        return torch.cat(updates)[self._inverse_indices] * self._scales


def _orthogonalize(matrices: Tensor) -> Tensor:
    a, b, c = _QUINTIC
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        grams = matrices @ matrices.mT
        matrices = matrices.baddbmm(grams.baddbmm(grams, grams, beta=b, alpha=c), matrices, beta=a)
    return matrices


def _get_group(name: str, weight: Tensor) -> int:
    if name.endswith("/kernel") and "_head/" not in name and "_input/" not in name:
        return _HIDDEN
    return _MATRIX if weight.ndim > 1 else _VECTOR
