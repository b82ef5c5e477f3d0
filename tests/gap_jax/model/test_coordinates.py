from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx

from gap_jax.model.network import Network
from gap_jax.model.objective import run_teacher_forcing


@pytest.mark.parametrize("slot_inputs", [True, False])
def test_the_pointer_depends_on_the_counted_slots_only_with_slot_inputs(
    tiny_experiment, tiny_task, slot_inputs
):
    inputs, labels, _ = jax.tree.map(lambda array: array[0], tiny_task.batches(0)[0])
    config = replace(tiny_experiment.model, slot_inputs=slot_inputs, pointer_prior=False)

    def compute_logits(slots):
        model = Network(config, nnx.Rngs(0))
        return run_teacher_forcing(model, *jax.device_put((inputs, labels._replace(slots=slots))), None)[
            1
        ].logits

    compiled = jax.jit(compute_logits, compiler_options={"xla_backend_optimization_level": 0})
    assert np.array_equal(compiled(labels.slots), compiled(0 * labels.slots)) != slot_inputs
