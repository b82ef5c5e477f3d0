"""Process-wide settings. Only commands apply them; the library API does not modify its caller's process."""

import ctypes
import os
import platform
import sys
from importlib.util import find_spec
from pathlib import Path

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8  # from glibc's malloc.h
_GPU_DEVICE_FILES = "/dev/nvidiactl", "/dev/dxg", "/dev/kfd"  # NVIDIA, WSL and AMD
_ACCELERATOR_SWITCH_INTERVAL_SECONDS = 2e-4


def prepare_process(training: bool = False) -> None:
    """Tunes the process for the backend policy that it will have. Call it before JAX starts its threads.

    Args:
        training: whether the process trains a model rather than running inference.
    """
    if _will_use_cpu_policy():
        _retain_freed_memory(single_arena=training)
    elif training:
        # The loop releases the GIL several times in each step. While a checkpoint is being written, it
        # would wait up to Python's default of 5 ms to reacquire it, which is longer than a step.
        sys.setswitchinterval(_ACCELERATOR_SWITCH_INTERVAL_SECONDS)


def _will_use_cpu_policy() -> bool:
    """Predicts `get_policy().is_cpu` without starting JAX, whose threads would each take a malloc arena."""
    from core_jax.backend.policy import CPU, POLICY_VARIABLE  # imports JAX, which `--help` avoids

    if name := os.environ.get(POLICY_VARIABLE):
        return name.lower() == CPU.name
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.split(",")[0] == "cpu"
    has_gpu = find_spec("jax_plugins") and any(Path(path).exists() for path in _GPU_DEVICE_FILES)
    is_gpu_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not (find_spec("libtpu") or (has_gpu and not is_gpu_hidden))


def _retain_freed_memory(single_arena: bool) -> None:
    """Configures glibc's malloc to keep freed memory. XLA's CPU backend allocates its temporary buffers at
    each call; if they were returned to the system in between, every page would fault again.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    mallopt(_M_MXFAST, 0)  # otherwise each large allocation consolidates the many fastbin blocks
    if single_arena:  # only the main arena keeps blocks over 64 MB, but compiler threads contend for it
        mallopt(_M_ARENA_MAX, 1)


def enable_compilation_cache() -> None:
    """Enables JAX's persistent compilation cache for training, and disables `executable_cache`.

    Inference commands do not call it. In a multi-host run, call it after `join_cluster`.
    """
    import jax

    from core_jax.backend.compilation_cache import install_compilation_cache
    from core_jax.backend.executable_cache import disable_executable_cache

    disable_executable_cache()
    if jax.process_count() > 1 and jax.default_backend() == "cpu":
        # Only the first host would get cache hits, and it would deadlock with the hosts that compile.
        jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.values["jax_compilation_cache_dir"]:
        install_compilation_cache()
