import logging
import re
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest

from core_jax.backend import executable_cache

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore SIGINT
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` ignores it


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NGI_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def enable_executable_cache():
    """Reverts the process-wide effect of a training command that an earlier test ran in this process."""
    executable_cache._is_enabled = True


@pytest.fixture(scope="session")
def shared_data():
    """Returns the directory of the real datasets, which is outside the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return path


@pytest.fixture
def run_examples():
    """Returns a function that runs the Python blocks of a page in docs/ and returns their namespace."""

    def run_examples(page):
        namespace, text = {}, (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(compile(block, page, "exec"), namespace)
        return namespace

    return run_examples


@pytest.fixture
def full_disk():
    """Returns a context manager that simulates a full disk by limiting file sizes to 2 bytes."""

    @contextmanager
    def limit_file_size():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return limit_file_size


@pytest.fixture
def shell(monkeypatch, capsys, tmp_path):
    """Returns a function that runs a CLI's `main` in `tmp_path` and returns (exit status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_main(main, *arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(sys, "argv", ["program", *map(str, arguments)])
            patch.setattr(logging.root, "handlers", [])
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run_main
