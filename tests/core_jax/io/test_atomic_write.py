import signal
from functools import partial

import click
import pytest

from core_jax.cli import runner
from core_jax.io.atomic_write import write_atomically
from core_jax.io.output_guard import OutputGuard


def test_a_failed_write_keeps_the_previous_file_and_deletes_the_temporary_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("previous")
    with pytest.raises(OSError, match="full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize(
    ("signal_number", "message"),
    [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated"), (signal.SIGHUP, "hangup")],
)
def test_a_signal_keeps_the_previous_output_and_deletes_the_temporary_file(
    signal_number, message, shell, tmp_path
):
    (path := tmp_path / "out.txt").write_text("previous")

    @click.command()
    def write_output():
        with runner.open_output(path, OutputGuard("test", overwrite=True)) as stream:
            print("partial", file=stream, flush=True)
            signal.raise_signal(signal_number)

    status, _, stderr = shell(partial(runner.run_command, write_output))
    assert (status, stderr.strip()) == (128 + signal_number, f"error: {message}")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]


def test_a_file_name_of_maximum_length_can_be_written(tmp_path):
    with write_atomically(path := tmp_path / f"{'é' * 125}.txt") as temporary_path:
        temporary_path.write_text(temporary_path.suffix)
    assert path.read_text() == ".txt"
