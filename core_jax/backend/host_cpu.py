"""Identifies the host's CPU, for the keys of cached machine code. Different hosts may share one cache."""

import contextlib
import platform
import subprocess
import sys
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

_CPUINFO_PATH = Path("/proc/cpuinfo")
# The fields that identify a CPU. Others, such as the clock rate, vary between identical hosts.
_CPUINFO_FIELDS = {
    *("vendor_id", "cpu family", "model", "model name", "stepping", "flags"),  # x86
    *("CPU implementer", "CPU architecture", "CPU variant", "CPU part", "Features"),  # Arm
    *("cpu", "isa", "uarch"),  # POWER and RISC-V
}


@cache
def describe_cpu() -> str:
    """Returns the CPU's architecture, vendor, model and features. XLA generates code for all of them."""
    return repr((platform.machine(), _read_cpu_model(), np.show_config("dicts").get("SIMD Extensions")))


def _read_cpu_model() -> object:
    with contextlib.suppress(OSError), _CPUINFO_PATH.open(errors="replace") as file:
        fields = (line.partition(":") for line in takewhile(str.strip, file))  # of the first core
        return [(name.strip(), value.strip()) for name, _, value in fields if name.strip() in _CPUINFO_FIELDS]
    if sys.platform == "darwin":
        command = "/usr/sbin/sysctl", "machdep.cpu.brand_string", "hw.optional"
        with contextlib.suppress(OSError):
            return subprocess.run(command, capture_output=True, check=False).stdout
    return platform.processor()  # on Windows: the family, model, stepping and vendor
