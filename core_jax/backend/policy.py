"""The backend policy: the one switch between CPU-tuned code and the accelerator code path.

Traced code reads the policy at trace time, so a cache of traced or compiled functions must be keyed on it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax

POLICY_VARIABLE = "NGI_JAX_BACKEND_POLICY"


@dataclass(frozen=True)
class BackendPolicy:
    """The defaults and code paths for one kind of backend.

    Attributes:
        name: "cpu" or "accelerator".
        training_precision: what `precision="auto"` means in training.
        inference_precision: what `precision="auto"` means in inference.
    """

    name: str
    training_precision: str
    inference_precision: str

    @property
    def is_cpu(self) -> bool:
        """Whether CPU-tuned kernels, microbatches and thread counts apply."""
        return self.name == "cpu"

    @property
    def compiler_options(self) -> dict[str, Any]:
        """XLA options for every executable. Options for another backend have no effect."""
        if self.is_cpu:
            return {"xla_cpu_prefer_vector_width": 512}  # bits, if supported; XLA's default is 256
        return {"xla_gpu_enable_triton_gemm": False}  # autotuning Triton GEMMs takes minutes


CPU = BackendPolicy("cpu", training_precision="float32", inference_precision="int8")
ACCELERATOR = BackendPolicy("accelerator", training_precision="bfloat16", inference_precision="bfloat16")
_POLICIES = {policy.name: policy for policy in (CPU, ACCELERATOR)}

_overrides: list[BackendPolicy] = []  # not a context variable: worker threads trace too


def get_policy() -> BackendPolicy:
    """Returns the innermost `use_policy`, else the policy that `POLICY_VARIABLE` names, else that of JAX's
    default backend."""
    if _overrides:
        return _overrides[-1]
    if not (name := os.environ.get(POLICY_VARIABLE, "").lower()):
        return CPU if jax.default_backend() == "cpu" else ACCELERATOR
    if name not in _POLICIES:
        raise ValueError(f"{POLICY_VARIABLE} must be one of {', '.join(_POLICIES)}, got {name!r}")
    return _POLICIES[name]


@contextmanager
def use_policy(policy: BackendPolicy) -> Iterator[None]:
    """Applies `policy` in all threads until the block ends."""
    _overrides.append(policy)
    try:
        yield
    finally:
        _overrides.pop()
