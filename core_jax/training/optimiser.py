"""The optimizer and its learning rate schedule."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from core_jax.training.muon import muon


@dataclass(frozen=True)
class OptimizerConfig:
    """The `trainer.optimiser` section of a config.

    Attributes:
        name: "muon" or "adamw".
        learning_rate: the peak of the warmup-stable-decay schedule.
        weight_decay: the decoupled weight decay of parameters with two or more dimensions.
        warmup: the fraction of the run in which the learning rate rises linearly from 0.
        cooldown: the fraction of the run in which it decays linearly to 0.
        clip_norm: the maximum global norm of the gradients.
        average_steps: the time constant of an exponential moving average of the parameters, which is then
            validated and exported in their place. 0 disables averaging.
    """

    name: str = "muon"
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    warmup: float = 0.03
    cooldown: float = 0.6
    clip_norm: float = 2.0
    average_steps: int = 0

    def __post_init__(self) -> None:
        if self.name not in ("muon", "adamw"):
            raise ValueError(f"trainer.optimiser.name must be muon or adamw, got {self.name!r}")
        if self.average_steps < 0:
            raise ValueError(f"trainer.optimiser.average_steps must be at least 0, got {self.average_steps}")

    def compute_learning_rate(self, progress: float) -> float:
        """Returns the learning rate at `progress`, the completed fraction of the run (0 to 1)."""
        warmup_factor = progress / max(self.warmup, 1e-9)
        decay_factor = (1 - progress) / max(self.cooldown, 1e-9)
        return self.learning_rate * max(0.0, min(1.0, warmup_factor, decay_factor))


def build_optimizer(
    config: OptimizerConfig, precision: str = "float32"
) -> optax.GradientTransformationExtraArgs:
    """Builds the chain of gradient clipping, Muon or Adam, and weight decay.

    Args:
        config: the hyperparameters. The learning rate and its schedule are not used here.
        precision: the dtype of Muon's Newton-Schulz iterations under the accelerator policy.

    Returns:
        A transformation whose `update` also takes `norm`, the gradients' global norm. Its updates are for a
        learning rate of 1: the training step scales them, since the schedule may depend on wall-clock time.
    """

    def clip_gradients(
        grads: Any, state: optax.OptState, params: Any, *, norm: jax.Array
    ) -> tuple[Any, optax.OptState]:
        return optax.tree.scale(config.clip_norm / jnp.maximum(norm, config.clip_norm), grads), state

    if config.name == "muon":
        optimizer = optax.partition(
            {"hidden": muon(precision), "other": optax.nadam(1.0, b2=0.98)},
            partial(jax.tree.map_with_path, lambda path, _: _get_label(path)),
        )
    else:
        optimizer = optax.adam(1.0, b2=0.98)
    decay = optax.add_decayed_weights(
        -config.weight_decay, lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree)
    )
    return optax.chain(
        optax.GradientTransformationExtraArgs(optax.identity().init, clip_gradients), optimizer, decay
    )


def _get_label(path: Any) -> str:
    """Muon updates "hidden" kernels: those outside modules named `*_head` or `*_input`.

    Checkpoints store the optimizer state under these labels.
    """
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    is_hidden = name.endswith("/kernel") and "_head/" not in name and "_input/" not in name
    return "hidden" if is_hidden else "other"
