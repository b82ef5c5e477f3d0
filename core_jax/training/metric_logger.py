"""Reports training metrics as a progress bar, log lines and TensorBoard scalars."""

import socket
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from core_jax.io.atomic_write import attach_filename
from core_jax.io.storage import describe_remote_errors, is_remote, parse_path

_FLUSH_SECONDS = 30


class MetricLogger:
    """Logs on process 0 only. If standard error is not a terminal, log lines replace the progress bar."""

    def __init__(self, workdir: Path, first_step: int, unit: str) -> None:
        is_silent = jax.process_index() > 0
        self._unit = unit
        self._console = Console(stderr=True, quiet=is_silent, markup=False, highlight=False, soft_wrap=True)
        self._progress_bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._progress_task = self._progress_bar.add_task("compiling", total=1.0)
        self._event_writer = None if is_silent else _EventFileWriter(workdir / "logs", first_step)
        self._progress_bar.start()

    def log_training(
        self, step: int, progress: float, remaining_seconds: float, scalars: Mapping[str, float]
    ) -> None:
        self._write_scalars("train", step, scalars)
        line = (
            f"step {step}  loss {scalars['loss']:.3f}  {scalars['per_second']:,.0f} {self._unit}/s  "
            f"input wait {scalars['input_wait']:.0%}  {timedelta(seconds=round(remaining_seconds))} left"
        )
        if "seconds_to_first_step" in scalars:
            line += f"  (first step after {scalars['seconds_to_first_step']:.1f} s)"
        self._progress_bar.update(self._progress_task, completed=progress, description=line)
        if self._progress_bar.disable or "seconds_to_first_step" in scalars:
            self.log_message(line)

    def log_validation(self, step: int, scalars: Mapping[str, float], is_best: bool) -> None:
        self._write_scalars("valid", step, scalars)
        scores = "  ".join(f"{name} {value:.4f}" for name, value in scalars.items())
        self.log_message(f"step {step}  validation  {scores}{'  (best so far)' if is_best else ''}")

    def log_message(self, line: str) -> None:
        self._console.print(line)

    def close(self) -> None:
        if not self._progress_bar.disable:
            self._progress_bar.stop()
        if self._event_writer:
            self._event_writer.close()

    def _write_scalars(self, group: str, step: int, scalars: Mapping[str, float]) -> None:
        if self._event_writer:
            values = [
                Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in scalars.items()
            ]
            self._event_writer.write(step, summary=Summary(value=values))


def read_scalars(workdir: Path | str) -> dict[str, dict[int, float]]:
    """Returns a run's TensorBoard scalars by tag (such as `train/input_wait`) and step."""
    scalars: dict[str, dict[int, float]] = {}
    for path in sorted((parse_path(workdir) / "logs").glob("events.out.tfevents.*")):
        content, offset = path.read_bytes(), 0
        # A TFRecord is an 8-byte length, a 4-byte checksum, the payload and another 4-byte checksum.
        while (end := offset + 16 + int.from_bytes(content[offset : offset + 8], "little")) <= len(content):
            event = Event.FromString(content[offset + 12 : end - 4])
            for value in event.summary.value:
                scalars.setdefault(value.tag, {})[event.step] = value.simple_value
            offset = end
    return scalars


class _EventFileWriter:
    """Writes TensorBoard events. On a full disk `SummaryWriter` hangs and `EventsWriter` cannot close.

    An object in Cloud Storage cannot be appended to, so each flush uploads a local copy of the whole file.
    """

    def __init__(self, directory: Path, first_step: int) -> None:
        self._path = directory / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._staging = tempfile.TemporaryDirectory() if is_remote(directory) else None
        self._local_path = Path(self._staging.name, self._path.name) if self._staging else self._path
        self._local_path.parent.mkdir(parents=True, exist_ok=True)
        self._writer, self._next_flush_time = RecordWriter(str(self._local_path)), 0.0
        try:
            self.write(0, file_version="brain.Event:2")
        except OSError:
            self.close()
            raise
        # Makes TensorBoard discard the events that a killed run logged after its last checkpoint.
        self.write(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, **content: object) -> None:
        with attach_filename(self._local_path.parent):
            self._writer.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
            if time.monotonic() >= self._next_flush_time:
                self._writer.flush()
                self._upload()
                self._next_flush_time = time.monotonic() + _FLUSH_SECONDS

    def close(self) -> None:
        with suppress(OSError):  # a failed final flush must not mask the error that ended the run
            self._writer.close()
            self._upload()
        if self._staging:
            self._staging.cleanup()

    def _upload(self) -> None:
        if self._staging:
            with describe_remote_errors(self._path):
                self._path.write_bytes(self._local_path.read_bytes())
