"""The training step: gradient and update in one executable for each batch shape."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Sharding

from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.precision import cast_kernels, resolve_precision
from core_jax.training import optimiser
from core_jax.training.optimiser import OptimizerConfig

type LossFunction = Callable[[Any, Any, Any, Array], tuple[Array, dict[str, Array]]]  # as `Task.loss`


class AveragingState(NamedTuple):
    """The optimizer's state with the moving average of the parameters."""

    inner: optax.OptState
    average: Any


class TrainState(NamedTuple):
    params: Any
    optimiser: optax.OptState | AveragingState

    @property
    def inference_params(self) -> Any:
        return self.optimiser.average if isinstance(self.optimiser, AveragingState) else self.params


class TrainStep:
    """Computes the gradient and applies the optimizer update, with data parallelism.

    Args:
        loss: a function with the signature of `Task.loss`.
        optimizer_config: the optimizer's hyperparameters.
        sharding: the devices that a batch is sharded over. The state is replicated.
        seed: the seed of the random keys. Each step's key also depends on the step index.
        precision: the dtype of the hidden kernels: "float32", "bfloat16", or "auto" (by backend).

    Attributes:
        function: the jitted step, from (state, constants, batch, seed, step index, learning rate) to the next
            state and the scalars to log. The state is donated. All seeds share one executable.
    """

    def __init__(
        self,
        loss: LossFunction,
        optimizer_config: OptimizerConfig,
        sharding: DataParallel,
        seed: int = 0,
        precision: str = "auto",
    ) -> None:
        self._loss, self._seed, self._sharding = loss, seed, sharding
        self._precision = resolve_precision(precision, training=True)
        self._average_steps = optimizer_config.average_steps
        self._optimizer = optimiser.build_optimizer(optimizer_config, self._precision)
        self.function = jax.jit(
            self._train_step,
            out_shardings=sharding.replicated,
            donate_argnums=0,
            compiler_options=get_compiler_options(),
        )

    def create_initial_state(self, params: Any) -> TrainState:
        return self._sharding.replicate(
            jax.device_get(TrainState(params, jax.jit(self._initialize_optimizer)(params)))
        )

    def get_abstract_state(self, params: Any) -> TrainState:
        """Returns the shapes and dtypes of `create_initial_state(params)`, with no computation."""
        return TrainState(params, jax.eval_shape(self._initialize_optimizer, params))

    def lower(self, state: TrainState, constants: Any, batch_spec: Any) -> jax.stages.Lowered:
        """Traces the step. Only the global shapes and dtypes of the arguments are used."""

        def get_specs(tree: Any, sharding: Sharding) -> Any:
            def get_leaf_spec(leaf: Any) -> jax.ShapeDtypeStruct:
                dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
                is_weak = getattr(leaf, "weak_type", False)
                return jax.ShapeDtypeStruct(leaf.shape, dtype, sharding=sharding, weak_type=is_weak)

            return jax.tree.map(get_leaf_spec, tree)

        state, constants = get_specs((state, constants), self._sharding.replicated)
        batch = get_specs(batch_spec, self._sharding.batch_sharding)
        return self.function.lower(state, constants, batch, np.uint32(0), np.uint32(0), np.float32(0))

    def precompile(self, state: TrainState, constants: Any, batch_specs: Iterable[Any]) -> None:
        """Compiles for each of `batch_specs` while it traces the next, so that no step waits."""
        # Under the CPU policy, concurrent compilations would contend for the single malloc arena.
        with ThreadPoolExecutor(1 if get_policy().is_cpu else None) as executor:
            list(
                executor.map(
                    jax.stages.Lowered.compile, (self.lower(state, constants, spec) for spec in batch_specs)
                )
            )

    def __call__(
        self, state: TrainState, constants: Any, batch: Any, step_index: int, learning_rate: float
    ) -> tuple[TrainState, dict[str, Array]]:
        """Returns the next state, and scalars to log. The arrays of `state` are donated."""
        return self.function(
            state, constants, batch, np.uint32(self._seed), np.uint32(step_index), np.float32(learning_rate)
        )

    def _initialize_optimizer(self, params: Any) -> optax.OptState | AveragingState:
        state = self._optimizer.init(params)
        return AveragingState(state, params) if self._average_steps else state

    def _train_step(
        self,
        state: TrainState,
        constants: Any,
        batch: Any,
        seed: Array,
        step_index: Array,
        learning_rate: Array,
    ) -> tuple[TrainState, dict[str, Array]]:
        def compute_loss(params: Any) -> tuple[Array, dict[str, Array]]:
            key = jax.random.fold_in(jax.random.key(seed), step_index)
            return self._loss(params, constants, batch, key)

        (value, scalars), grads = jax.value_and_grad(compute_loss, has_aux=True)(
            cast_kernels(state.params, self._precision)
        )
        grads, norm = _materialize_gradients(optax.tree.cast_like(grads, state.params))
        inner_state = state.optimiser.inner if self._average_steps else state.optimiser
        updates, optimizer_state = self._optimizer.update(grads, inner_state, state.params, norm=norm)
        params = jax.tree.map(lambda param, update: param + learning_rate * update, state.params, updates)
        if self._average_steps:
            # The time constant starts short, so that the initial parameters do not dominate a short run.
            rate = 1 / jnp.minimum(1 + step_index / 4, self._average_steps)
            average = optax.incremental_update(params, state.inference_params, rate)
            optimizer_state = AveragingState(optimizer_state, average)
        scalars = {"loss": value, **scalars, "gradient_norm": norm}
        return TrainState(params, optimizer_state), scalars


def _materialize_gradients(grads: Any) -> tuple[Any, Array]:
    """Returns `grads` and their global norm. A barrier keeps XLA from recomputing them in the optimizer."""
    if get_policy().is_cpu:
        grads = jax.lax.optimization_barrier(grads)
        return grads, optax.tree.norm(grads)
    # In one buffer, the gradients take one kernel for their norm, and their layouts and all-reduces do not
    # spread into the optimizer, where each would cost a kernel for every parameter.
    flat_grads, unravel = ravel_pytree(grads)
    flat_grads = jax.lax.optimization_barrier(flat_grads)
    return unravel(flat_grads), jnp.linalg.norm(flat_grads)


def get_compiler_options() -> dict[str, Any]:
    """On a CPU a step's time goes to prebuilt kernels, so LLVM's optimizations only delay the start."""
    policy = get_policy()
    return policy.compiler_options | ({"xla_backend_optimization_level": 1} if policy.is_cpu else {})
