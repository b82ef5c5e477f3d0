"""The pointer losses that the experiment compares, and the task that trains one of them."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from core_jax.nn.params import get_params
from gap_jax.data.batches import TrainingBatch
from gap_jax.model.network import Network
from gap_jax.model.objective import PointerLoss, PointerOutputs
from gap_jax.training.task import TableTask

type Arms = Mapping[str, PointerLoss]

_SEED_STRIDE = 1000  # separates the batches of two values of `trainer.seed`
_POINTER_MODULES = "box_pointer", "tag_pointer", "prior"


def build_arms(gap: PointerLoss) -> Arms:
    """Returns each arm's loss by name. The distance-weighted arms take `alpha` and `floor` from `gap`."""
    for name in ("rescale", "standardise", "per_tag"):
        if getattr(gap, name):
            raise ValueError(f"loss.gap.{name} must be False in the experiment, whose arms set it, got True")
    unweighted = PointerLoss(alpha=1, floor=1)
    return {
        "cross-entropy": unweighted,
        "gap": gap,
        "authors": replace(gap, rescale=True, standardise=True),
        "authors-flat": replace(unweighted, rescale=True, standardise=True),
        "per-tag": replace(gap, per_tag=True),
    }


@dataclass(frozen=True)
class StudyConfig:
    """The `study` section of a config.

    Attributes:
        seeds: the number of seeds of each arm.
        arms: keys of `build_arms`. The others are compared with the first.
    """

    seeds: int = 3
    arms: tuple[str, ...] = tuple(build_arms(PointerLoss()))

    def __post_init__(self) -> None:
        if self.seeds < 1:
            raise ValueError(f"study.seeds must be at least 1, got {self.seeds}")
        choices = build_arms(PointerLoss())
        if not 2 <= len(self.arms) == len(set(self.arms) & set(choices)):
            raise ValueError(f"study.arms must be two or more of {', '.join(choices)}, got {self.arms!r}")

    def select_arms(self, gap: PointerLoss) -> Arms:
        return {name: build_arms(gap)[name] for name in self.arms}


def compute_arm_loss(arms: Arms, arm_index: Array, pointer_outputs: PointerOutputs) -> Array:
    """Returns the pointer loss of one arm. `arm_index` may be traced, so all arms share an executable."""
    return jnp.stack([arm(pointer_outputs) for arm in arms.values()])[arm_index]


class ArmTask:
    """One run of the experiment: `base` with an arm's pointer loss, and a seed's weights and batches.

    The arm and the seed reach the training step only through `constants`, so all runs share one executable.
    """

    def __init__(self, base: TableTask, study: StudyConfig) -> None:
        self._base = base
        self.arms = study.select_arms(base.experiment.loss.gap)
        self.unit, self.batch_specs = base.unit, base.batch_specs
        self.validate, self.export = base.validate, base.export
        self.constants = np.zeros(2, np.int32)  # the arm's index, and the seed
        # Copies of the task share this function, and so its trace.
        self.loss: Callable[[Any, Any, TrainingBatch, Array], tuple[Array, dict[str, Array]]] = jax.jit(
            self._loss
        )

    def select_run(self, arm: str, seed: int) -> "ArmTask":
        task = copy(self)
        task.constants = np.array([list(self.arms).index(arm), seed], np.int32)
        return task

    def initial_params(self, key: Array) -> Any:
        """Returns random parameters. With `init`, all except the pointer's come from that model."""
        params = get_params(
            Network(self._base.experiment.model, nnx.Rngs(jax.random.fold_in(key, self.constants[1])))
        )
        pretrained = self._base.init.params if self._base.init else {}
        return params | {
            name: module_params for name, module_params in pretrained.items() if name not in _POINTER_MODULES
        }

    def batches(self, seed: int) -> grain.MapDataset:
        return self._base.batches(seed * _SEED_STRIDE + int(self.constants[1]))

    def _loss(
        self, params: Any, constants: Array, batch: TrainingBatch, key: Array
    ) -> tuple[Array, dict[str, Array]]:
        arm_index, seed = constants
        pointer_loss = partial(compute_arm_loss, self.arms, arm_index)
        return self._base.compute_loss(params, pointer_loss, batch, jax.random.fold_in(key, seed))
