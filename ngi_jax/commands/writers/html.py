"""Writes one review page for all inputs."""

from core_jax.cli.runner import open_output
from core_jax.io.images import format_file_error
from core_jax.io.output_guard import InputPaths
from ngi_jax.commands.writers.base import OutputOptions, PageResults, derive_input_name
from ngi_jax.data.inputs import ReadInputs
from ngi_jax.review.html_page import ReviewWriter


class HtmlWriter:
    """Writes to standard output, to a file, or to `review.html` in a directory."""

    def __init__(self, inputs: ReadInputs, options: OutputOptions) -> None:
        if options.n_best > 1:
            raise ValueError(f"--format html does not support --n-best {options.n_best}; omit --n-best")
        self._guard = options.guard
        self._path = options.path / "review.html" if options.path and options.is_directory else options.path
        self._title = derive_input_name(inputs.items)

    def check_paths(self, input_paths: InputPaths) -> None:
        self._guard.check_paths([self._path], input_paths, (".html", ".htm"))

    def write_pages(self, results: PageResults) -> None:
        with open_output(self._path, self._guard) as stream:
            writer = ReviewWriter(stream, self._title)
            for page in filter(None, (page for _, page in results)):
                try:
                    writer.add_page(page)
                except ValueError as error:
                    cause = format_file_error(page.file, error)
                    raise ValueError(
                        f"--format html reads each input twice, which failed for {cause}"
                    ) from error
            writer.finish()
