"""A network's parameters as nested dicts, the form in which they are passed to `jax.jit` and stored."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from flax import nnx


def get_params(model: nnx.Module) -> dict[Any, Any]:
    """Returns the state of `model` as nested dicts of arrays."""
    return nnx.to_pure_dict(nnx.state(model))


@cache
def get_abstract_model(
    model_class: Callable[..., nnx.Module], *arguments: Hashable
) -> tuple[nnx.GraphDef[Any], dict[Any, Any]]:
    """Traces a network's constructor without allocating its parameters. The result is memoized.

    Args:
        model_class: called as `model_class(*arguments, rngs)`.
        *arguments: the constructor's arguments before `rngs`.

    Returns:
        The graph definition, for `nnx.merge`, and a parameter tree of `jax.ShapeDtypeStruct`.
    """
    model = nnx.eval_shape(lambda: model_class(*arguments, nnx.Rngs(0)))
    return nnx.graphdef(model), get_params(model)
