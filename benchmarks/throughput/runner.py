"""Runs the rows, optionally concurrently, and saves each result as soon as it is available."""

import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import click

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.processes import create_thread_pool

RESULTS_FILE_NAME = "results.md"
_NICENESS_PER_ROW, _MAX_NICENESS = 2, 12

type Row = Callable[[BenchmarkContext], Iterator[report.Result]]


def run_rows(
    rows: Mapping[str, Row], context: BenchmarkContext, job_count: int, serial_names: Collection[str]
) -> bool:
    """Prints the table, and appends it to `RESULTS_FILE_NAME` in the work directory.

    Args:
        rows: by name. Of those that are set up concurrently, the earlier ones get more CPU time.
        context: is passed to each row.
        job_count: the number of concurrent rows. Only their setup overlaps;
            `measure_candidates` times one candidate at a time.
        serial_names: the rows that need all cores. They run first, unless `job_count` is 1.

    Returns:
        Whether every row succeeded.
    """
    output_lock, start_time = threading.Lock(), time.monotonic()

    def write_line(line: str) -> None:
        with output_lock, (context.work_directory / RESULTS_FILE_NAME).open("a", encoding="utf-8") as file:
            print(line, file=file)
            click.echo(line)

    def run_row(name: str, niceness: int) -> bool:
        row_start = time.monotonic() - start_time
        try:
            for result in rows[name](replace(context, niceness=niceness)):
                write_line(result.format_row())
        except Exception as error:  # a failure of any kind must not stop the other rows
            traceback.print_exc()
            write_line(report.format_failure(name, str(error).partition("\n")[0]))
            return False
        finally:
            click.echo(f"{name} ran from {row_start:.0f} to {time.monotonic() - start_time:.0f} s", err=True)
        return True

    write_line(f"\n{report.format_header()}")
    serial = [name for name in rows if job_count == 1 or name in serial_names]
    concurrent = [name for name in rows if name not in serial]
    nicenesses = [min(_NICENESS_PER_ROW * index, _MAX_NICENESS) for index in range(len(concurrent))]
    with create_thread_pool(job_count) as pool:
        # Even the serial rows run in the pool, so that Ctrl-C interrupts this thread alone.
        successes = [pool.submit(run_row, name, 0).result() for name in serial]
        return all([*successes, *pool.map(run_row, concurrent, nicenesses)])
