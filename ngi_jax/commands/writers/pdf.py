"""Writes searchable PDF."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from core_jax.io.output_guard import InputPaths
from core_jax.io.output_paths import assign_output_paths
from ngi_jax.commands.writers.base import OutputOptions, PageResults, group_by_document, require_page
from ngi_jax.data.inputs import ReadInputs
from ngi_jax.formats.pdf.searchable import write_searchable_pdf


class PdfWriter:
    """Writes all inputs to one file or to standard output, or each input to its own file in a directory."""

    def __init__(self, inputs: ReadInputs, options: OutputOptions) -> None:
        if options.n_best > 1:
            raise ValueError(
                f"--format pdf does not support --n-best {options.n_best}; choose another --format"
            )
        if not options.path and sys.stdout.isatty():
            raise ValueError("--format pdf cannot be written to a terminal; add -o OUT.pdf")
        self._options, self._paths = options, [options.path] if options.path else []
        if options.path and options.is_directory:
            self._paths = assign_output_paths(
                [Path(item.file) for item in inputs.items], options.path, ".pdf"
            )

    def check_paths(self, input_paths: InputPaths) -> None:
        self._options.guard.check_paths(self._paths, input_paths, (".pdf",))

    def write_pages(self, results: PageResults) -> None:
        if self._options.is_directory:
            for index, document_results in group_by_document(results):
                self._write_file(self._paths[index], document_results)
        elif self._paths:
            self._write_file(self._paths[0], results)
        elif readable := require_page(results):
            with TemporaryDirectory() as directory:
                write_searchable_pdf(
                    (page for _, page in readable if page), path := Path(directory, "out.pdf")
                )
                with path.open("rb") as file:
                    shutil.copyfileobj(file, sys.stdout.buffer)

    def _write_file(self, path: Path, results: PageResults) -> None:
        with self._options.guard.write_file(path) as temporary_path:
            write_searchable_pdf((page for _, page in results if page), temporary_path)
