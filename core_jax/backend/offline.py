"""Compiling for a GPU that is not present, and counting the kernel launches of the result."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from jax.experimental import topologies

# XLA's GpuTargetConfigProto for each target. The values are the card's published specification.
TARGETS = {
    "h100": """
        platform_name: "CUDA"
        device_description_str: "NVIDIA H100 80GB HBM3"
        dnn_version_info { major: 9 minor: 10 }
        gpu_device_info {
          cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
          core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
          device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
          threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
          registers_per_block_limit: 65536 registers_per_core_limit: 65536
          shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
          thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
          driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
          dnn_version: "9.10.0"
        }
    """
}
OFFLINE_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0}  # autotuning runs kernels on the device

_KERNEL_OPCODES = {"fusion", "custom-call", "copy", "sort", "dot", "convolution"}
_COLLECTIVE = re.compile(r"(all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(-start)?")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPCODE = re.compile(r"\s*(?:ROOT )?%\S+ = .*? ([a-z-]+)\(")


def get_compile_only_devices(target: str, device_count: int = 1) -> list[Any]:
    """Returns devices that can be compiled for, with `OFFLINE_OPTIONS`, and not run on.

    Args:
        target: a key of `TARGETS`.
        device_count: the number of devices.
    """
    if not (find_spec("jax_plugins") and find_spec("jax_plugins.xla_cuda13")):
        raise ValueError(
            f"compiling for {target} needs JAX's CUDA plugin, but no GPU: "
            "use `uv run --extra cuda`, or `pip install '.[cuda]'`"
        )
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=TARGETS[target], topology=f"1x1x{device_count}"
    )
    return list(topology.devices)


class LaunchCounter:
    """Counts the kernel launches in optimized GPU HLO text: fusions, library calls, copies and collectives.

    A library call counts once, although it may launch several kernels. A conditional counts its longest
    branch.
    """

    def __init__(self, hlo_text: str) -> None:
        computations = list(_COMPUTATION.finditer(hlo_text))
        self._bodies = {match[2]: match[3].splitlines() for match in computations}
        self._entry = next(match[2] for match in computations if match[1])

    def count_total(self) -> int:
        """The launches of one call. A loop whose trip count depends on the data counts one iteration."""
        return self._count_computation(self._entry)

    def count_dynamic_loops(self) -> list[int]:
        """The launches of one iteration, for each loop whose trip count depends on the data."""
        loops = (line for name in self._bodies for opcode, line in self._parse(name) if opcode == "while")
        return [self._count_iteration(line) for line in loops if _get_trip_count(line) is None]

    def _parse(self, name: str) -> Iterator[tuple[str, str]]:
        return ((match[1], line) for line in self._bodies[name] if (match := _OPCODE.match(line)))

    def _count_computation(self, name: str) -> int:
        return sum(self._count_instruction(opcode, line) for opcode, line in self._parse(name))

    def _count_instruction(self, opcode: str, line: str) -> int:
        if opcode == "while":
            return (_get_trip_count(line) or 1) * self._count_iteration(line)
        if opcode in ("call", "conditional", "async-start"):
            callees = re.findall(r"(?:to_apply|calls|_computations?)=(\{.*?\}|%[\w.-]+)", line)
            return max(map(self._count_computation, re.findall(r"%([\w.-]+)", " ".join(callees))))
        return int(opcode in _KERNEL_OPCODES or bool(_COLLECTIVE.fullmatch(opcode)))

    def _count_iteration(self, line: str) -> int:
        # XLA does not run the condition of a loop with a known trip count.
        parts = "body" if _get_trip_count(line) else "body|condition"
        return sum(map(self._count_computation, re.findall(rf"(?:{parts})=%([\w.-]+)", line)))


def _get_trip_count(line: str) -> int | None:
    match = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
    return int(match[1]) if match else None
