import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from core_jax.nn.layers import Conv, Head, Linear, RMSNorm
from core_jax.nn.precision import cast_kernels

RNG = np.random.default_rng(0)


def apply_layer(layer, precision, x):
    graph, params = nnx.split(layer)
    params = cast_kernels({"layer": nnx.to_pure_dict(params)}, precision)["layer"]
    return np.asarray(jax.jit(lambda params, x: nnx.merge(graph, params)(x))(params, x))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-6), ("bfloat16", 0.01), ("int8", 0.02)])
@pytest.mark.parametrize(
    ("layer_class", "flax_class", "arguments", "shape"),
    [
        (Linear, nnx.Linear, (64, 5), (2, 3, 64)),
        (Conv, nnx.Conv, (16, 5, (3, 3), (2, 2)), (2, 8, 11, 16)),
        (Conv, nnx.Conv, (16, 5, (2, 5), (2, 1)), (2, 2, 6, 16)),
        (Conv, nnx.Conv, (16, 5, (3, 3), (1, 1)), (2, 2, 6, 16)),  # input height below the kernel height
        (Conv, nnx.Conv, (1, 5, (8, 8), (2, 2)), (2, 9, 12, 1)),
        (Conv, nnx.Conv, (16, 5, (6, 3), (1, 2)), (2, 3, 7, 16)),
    ],
)
def test_each_precision_matches_flax_within_tolerance(
    layer_class, flax_class, arguments, shape, precision, tolerance
):
    x = RNG.normal(size=shape).astype(np.float32)
    options = {"bias_init": nnx.initializers.constant(0.3)}
    expected = np.asarray(flax_class(*arguments, rngs=nnx.Rngs(0), **options)(x))
    y = apply_layer(layer_class(*arguments, rngs=nnx.Rngs(0), **options), precision, x)
    assert y.dtype == (jnp.bfloat16 if precision == "bfloat16" else np.float32)
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    assert tolerance / 100 * (precision != "float32") <= error < tolerance


def test_an_int8_result_is_independent_of_the_batch():
    layer, x = Conv(16, 5, (3, 3), (1, 1), rngs=nnx.Rngs(0)), RNG.normal(size=(1, 4, 6, 16)).astype("f")
    np.testing.assert_array_equal(
        apply_layer(layer, "int8", np.concatenate([x, 50 * x, 0 * x]))[:1], apply_layer(layer, "int8", x)
    )


def test_a_head_returns_float32_and_a_norm_keeps_its_input_dtype():
    x = jnp.ones((2, 8), jnp.bfloat16)
    assert apply_layer(Head(8, 3, rngs=nnx.Rngs(0)), "bfloat16", x).dtype == jnp.float32
    assert apply_layer(RMSNorm(8, rngs=nnx.Rngs(0)), "bfloat16", x).dtype == jnp.bfloat16


def test_an_int8_convolution_is_fused_into_a_library_call_even_for_a_short_input():
    graph, params = nnx.split(Conv(32, 32, (3, 3), (1, 1), rngs=nnx.Rngs(0)))
    params = cast_kernels({"layer": nnx.to_pure_dict(params)}, "int8")["layer"]
    function = jax.jit(lambda params, x: nnx.merge(graph, params)(x))
    hlo_text = function.lower(params, np.ones((4, 2, 16, 32), "f")).compile().as_text()
    assert " convolution(" in hlo_text and " convolution(" not in hlo_text[hlo_text.index("ENTRY") :]
