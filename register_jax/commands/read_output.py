"""Chooses and writes the output files of `register-jax read`."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from core_jax.cli.output_options import is_stream
from core_jax.cli.runner import open_output
from core_jax.io.output_guard import InputPaths, OutputGuard
from core_jax.io.output_paths import assign_output_paths
from gap_jax.formats.numbers import DecimalSeparator
from ngi_jax.commands.writers.base import OutputOptions, Writer, derive_input_name
from ngi_jax.data.inputs import ReadInputs
from register_jax.prediction import RegisterPage
from register_jax.writers.text import format_csv_header, format_csv_rows, format_json_lines

SUFFIXES_BY_FORMAT = {  # the first is the default
    "csv": (".csv",),
    "xlsx": (".xlsx",),
    "html": (".html", ".htm"),
    "jsonl": (".jsonl", ".ndjson"),
    "page": (".xml", ".zip"),
}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES_BY_FORMAT.items() for suffix in suffixes}


class VolumeWriter(ABC):
    """Attributes:
    notes: messages for the user about the files that were written.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []

    @abstractmethod
    def check_paths(self, input_paths: InputPaths) -> None:
        """Raises ValueError unless all output files may be written. It is called before any page is read."""

    @abstractmethod
    def write_pages(self, pages: Iterable[RegisterPage]) -> None: ...


def infer_format(options: OutputOptions) -> str:
    return _FORMAT_BY_SUFFIX.get(options.suffix, "csv")


def create_writer(
    inputs: ReadInputs, options: OutputOptions, format_option: str | None, decimal: DecimalSeparator | None
) -> VolumeWriter:
    """Returns the writer for `--format`, or else for the suffix of `--out`. Imports only its own modules.

    Raises:
        ValueError: `--out` cannot contain the pages of `inputs`.
    """
    format_name = format_option or infer_format(options)
    if format_name == "page":
        from ngi_jax.commands.writers.xml import XmlWriter

        return _LayoutWriter(XmlWriter(inputs, options, "page"))
    if format_name == "html":
        from ngi_jax.commands.writers.html import HtmlWriter

        return _LayoutWriter(HtmlWriter(inputs, options))
    suffixes = [*SUFFIXES_BY_FORMAT[format_name], *[".txt"] * (format_name != "xlsx")]
    accepted_suffixes = suffixes if format_option else [*_FORMAT_BY_SUFFIX, ".txt"]
    default_path = Path(derive_input_name(inputs.items) + suffixes[0])
    path = options.path / default_path if options.path and options.is_directory else options.path
    if format_name == "xlsx":
        # Never overwrite with a default name: the user may have corrected that workbook.
        new_path = path or assign_output_paths([default_path], Path(), ".xlsx", Path().glob("*"))[0]
        return _XlsxWriter(new_path, options.guard, accepted_suffixes, decimal, is_default_path=not path)
    return (_CsvWriter if format_name == "csv" else _JsonWriter)(path, options.guard, accepted_suffixes)


class _LayoutWriter(VolumeWriter):
    """Writes PAGE files or the review page, with a writer of `ngi-jax read`."""

    def __init__(self, writer: Writer) -> None:
        super().__init__()
        self._writer = writer

    def check_paths(self, input_paths: InputPaths) -> None:
        self._writer.check_paths(input_paths)

    def write_pages(self, pages: Iterable[RegisterPage]) -> None:
        from register_jax.writers.grid import build_grid_reading

        self._writer.write_pages((page.reading.index, build_grid_reading(page)) for page in pages)


class _FileWriter(VolumeWriter):
    """Writes to `path`, which must have one of `suffixes`, or to standard output if it is None."""

    def __init__(self, path: Path | None, guard: OutputGuard, suffixes: Sequence[str]) -> None:
        super().__init__()
        self._path, self._guard, self._suffixes = path, guard, suffixes

    def check_paths(self, input_paths: InputPaths) -> None:
        self._guard.check_paths(self._list_paths(), input_paths, self._suffixes)

    def _list_paths(self) -> list[Path | None]:
        return [self._path]


class _JsonWriter(_FileWriter):
    def write_pages(self, pages: Iterable[RegisterPage]) -> None:
        with open_output(self._path, self._guard) as stream:
            stream.writelines(map(format_json_lines, pages))


class _XlsxWriter(_FileWriter):
    def __init__(
        self,
        path: Path,
        guard: OutputGuard,
        suffixes: Sequence[str],
        decimal: DecimalSeparator | None,
        is_default_path: bool,
    ) -> None:
        super().__init__(path, guard, suffixes)
        self._decimal, self._is_default_path = decimal, is_default_path

    def write_pages(self, pages: Iterable[RegisterPage]) -> None:
        from register_jax.writers.xlsx import save_xlsx

        assert self._path is not None
        with self._guard.write_file(self._path) as temporary_path:
            ambiguous_count = save_xlsx(pages, temporary_path, self._decimal)
        if ambiguous_count:
            self.notes.append(
                f"{ambiguous_count:,} values such as 1,234 stay text because their decimal separator is "
                "ambiguous; pass --decimal . or --decimal , to convert them"
            )
        if self._is_default_path:
            self.notes.append(f"wrote {self._path}")


class _CsvWriter(_FileWriter):
    """Writes each sheet after the first to a file of its own, or at the end of a stream."""

    def write_pages(self, pages: Iterable[RegisterPage]) -> None:
        with ExitStack() as stack:
            spools: dict[int, IO[str]] = {}
            streams: dict[int, IO[str]] = {}
            with open_output(self._path, self._guard) as stream:
                for reading, table in ((page.reading, table) for page in pages for table in page.tables):
                    if table.sheet not in streams:
                        if table.sheet:
                            spool = TemporaryFile("w+", encoding="utf-8", errors="surrogateescape")  # noqa: SIM115
                            spools[table.sheet] = stack.enter_context(spool)
                        streams[table.sheet] = spools.get(table.sheet, stream)
                        streams[table.sheet].write(format_csv_header(table))
                    streams[table.sheet].write(format_csv_rows(reading, table))
                for sheet, sheet_spool in sorted(spools.items()):
                    sheet_spool.seek(0)
                    self._write_sheet(sheet, sheet_spool, stream)

    def _write_sheet(self, sheet: int, lines: Iterable[str], main_stream: IO[str]) -> None:
        if path := self._get_sheet_path(sheet + 1):
            with open_output(path, self._guard) as stream:
                stream.writelines(lines)
        else:
            main_stream.write("\n")
            main_stream.writelines(lines)
        location = f"are in {path}" if path else "follow an empty line and their own header"
        self.notes.append(f"sheet {sheet + 1} has other columns, so its rows {location}")

    def _list_paths(self) -> list[Path | None]:
        """Includes all existing files of further sheets, since the number of sheets is not yet known."""
        if not (path := self._path):
            return []
        return [path, *path.parent.glob(f"{glob.escape(path.stem)}-sheet[1-9]*{glob.escape(path.suffix)}")]

    def _get_sheet_path(self, number: int) -> Path | None:
        path = self._path
        return None if not path or is_stream(path) else path.with_stem(f"{path.stem}-sheet{number}")
