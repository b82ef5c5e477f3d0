"""Selects the writer of `ngi-jax read`. A writer's module is imported only if it is used."""

from ngi_jax.commands.writers.base import OutputOptions, Writer
from ngi_jax.commands.writers.rows import RowWriter
from ngi_jax.data.inputs import ReadInputs
from ngi_jax.formats.predictions import FORMATS

FORMAT_NAMES = (*FORMATS, "alto", "page", "pdf", "html")
_FORMAT_BY_SUFFIX = {".pdf": "pdf", ".html": "html", ".htm": "html"}  # other than the row formats and XML


def create_writer(inputs: ReadInputs, options: OutputOptions, format_name: str | None) -> Writer:
    """Returns the writer for `--format`, or else for the suffix of `--out`.

    Raises:
        ValueError: the options conflict with each other or with `inputs`.
    """
    format_name = format_name or _FORMAT_BY_SUFFIX.get(options.suffix)
    if not format_name and (options.suffix in (".xml", ".zip") or (inputs.pages and options.is_directory)):
        format_name = inputs.pages[0].format if inputs.pages else "page"
    if format_name in ("alto", "page"):
        from ngi_jax.commands.writers.xml import XmlWriter

        return XmlWriter(inputs, options, format_name)
    if format_name == "html":
        from ngi_jax.commands.writers.html import HtmlWriter

        return HtmlWriter(inputs, options)
    if format_name == "pdf":
        from ngi_jax.commands.writers.pdf import PdfWriter

        return PdfWriter(inputs, options)
    return RowWriter(inputs, options, format_name)
