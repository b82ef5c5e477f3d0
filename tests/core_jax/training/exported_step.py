"""A task's training step as the accelerator policy lowers it for CUDA and TPU."""

import re
from collections import Counter

import jax
import numpy as np

from core_jax.backend.policy import ACCELERATOR, use_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.step import TrainStep


def count_operand_dtypes(task, params):
    """Counts the matmuls and convolutions by (operation, operand dtype), and checks the output dtypes."""
    sharding = DataParallel.from_devices(jax.devices())
    with use_policy(ACCELERATOR):
        step = TrainStep(task.loss, OptimizerConfig(), sharding)
        exported = jax.export.export(step.function, platforms=("cuda", "tpu"))(
            step.create_initial_state(params),
            task.constants,
            sharding.shard(task.batches(0)[0]),
            np.uint32(0),
            np.uint32(0),
            0.1,
        )
    code = exported.mlir_module()
    assert exported.nr_devices == 4 and "callback" not in code
    assert {str(output.dtype) for output in exported.out_avals} == {"float32", "int32"}
    return Counter(re.findall(r"stablehlo\.(dot_general|convolution)\b.*: \(tensor<(?:\d+x)*(\w+)>", code))
