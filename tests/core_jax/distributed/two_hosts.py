"""Runs a Python command as two hosts on the loopback interface."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager


@contextmanager
def start_two_hosts(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, *arguments, f"--coordinator=127.0.0.1:{port}", "--processes=2"]
    with ExitStack() as stack:
        processes = []
        for host_index in range(2):
            process = subprocess.Popen(
                [*command, f"--process-id={host_index}"],
                env=os.environ | {"JAX_PLATFORMS": "cpu"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def wait_for_hosts(processes):
    logs = [process.communicate(timeout=400)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], logs
    return logs[0]
