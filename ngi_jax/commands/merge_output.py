"""The files that `ngi-jax merge` writes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from core_jax.errors import prefix_errors
from core_jax.io.images import format_file_error
from core_jax.io.output_guard import OutputGuard
from core_jax.io.output_paths import assign_output_paths, rebase_path
from ngi_jax.commands.writers.xml import encode_page_image
from ngi_jax.formats.predictions import FORMATS, OutputColumns
from ngi_jax.pages.results import LineReading, PageReading
from ngi_jax.review import corrections
from ngi_jax.review.corrections import ReviewPage
from ngi_jax.review.merging import AnnotatedPageMerge, DetectedPageMerge, get_correction, parse_stored_layout
from ngi_jax.review.sources import SourceFinder

CROPS_FILENAME = "crops.tsv"


class MergeWriter:
    """Writes a file for each page or document, one table for all crops, and the combined corrections.

    The combined corrections are read again by the next merge into the directory, so that a file from another
    reviewer, or an older one, never reverts a line.

    Args:
        pages: the pages of the corrections files.
        paths: those files.
        directory: the output directory.
        format_name: "alto", "page", "text" or "pdf". None is each page's own format.
        replace_text: see `AnnotatedPageMerge`.
        guard: checks the outputs.

    Attributes:
        pages: the distinct pages of `paths`, with the latest edits.
    """

    def __init__(
        self,
        pages: Sequence[ReviewPage],
        paths: Sequence[Path],
        directory: Path,
        format_name: str | None,
        replace_text: bool,
        guard: OutputGuard,
    ) -> None:
        self._paths, self._directory, self._format_name = paths, directory, format_name
        self._replace_text, self._guard = replace_text, guard
        self._merged_path = directory / corrections.MERGED_FILENAME
        earlier_pages = corrections.load_corrections(self._merged_path) if self._merged_path.is_file() else []
        self._all_pages = _assign_outputs(corrections.combine_pages([*earlier_pages, *pages]), earlier_pages)
        keys = {page.key for page in pages}
        self.pages = [page for page in self._all_pages if page.key in keys]
        self._finder = SourceFinder(dict.fromkeys([Path(), *(path.parent for path in paths)]))
        self._layouts = {
            page.key: self._finder.find_layout(page) for page in self.pages if page.kind == "annotated"
        }

    def write_files(self) -> list[str]:
        """Checks all output paths, then writes them. Returns a message for each line or page that failed."""
        pages = [page for page in self.pages if page.kind != "crop"]
        for page in pages:  # a corrupt page must not enter the combined corrections
            with prefix_errors(page.name):
                parse_stored_layout(page)
        crops_path = self._directory / CROPS_FILENAME if len(pages) < len(self.pages) else None
        pages_by_path = self._group_pages(pages)
        outputs = [crops_path, *pages_by_path, *map(self._get_image_path, pages)]
        self._guard.check_paths(outputs, self._iter_input_paths())
        # The new content includes the old, so nothing is lost if that was copied or edited.
        merged_guard = replace(self._guard, overwrite=True)
        merged_guard.write_bytes(self._merged_path, corrections.serialize_corrections(self._all_pages))
        if crops_path:
            table = "".join(self._format_crop_rows())
            self._guard.write_bytes(crops_path, table.encode(errors="surrogateescape"))
        errors = []
        write_file: Callable[..., list[str]] = (
            self._write_pdf if self._format_name == "pdf" else self._write_page
        )
        for path, file_pages in pages_by_path.items():
            try:
                errors += write_file(path, *file_pages)
            except ValueError as error:
                errors.append(f"{path} was not written: {format_file_error(file_pages[0].file, error)}")
        return errors

    def _group_pages(self, pages: Sequence[ReviewPage]) -> dict[Path, list[ReviewPage]]:
        """Maps each output file to its pages. A PDF also has the pages of its scan from earlier merges."""
        if self._format_name != "pdf":
            return {self._get_output_path(page): [page] for page in pages}
        documents: dict[object, list[ReviewPage]] = {}
        for page in self._all_pages:
            if page.kind != "crop":
                key = (page.file, page.image_hash) if page.page_count > 1 else page.key
                documents.setdefault(key, []).append(page)
        paths = [
            self._directory / path for path in _assign_pdf_paths([group[0] for group in documents.values()])
        ]
        keys = {page.key for page in pages}
        return {
            path: group
            for path, group in zip(paths, documents.values(), strict=True)
            if any(page.key in keys for page in group)
        }

    def _write_pdf(self, path: Path, *pages: ReviewPage) -> list[str]:
        from ngi_jax.formats.pdf.searchable import write_searchable_pdf  # imports pikepdf

        if pages[0].kind == "detected" and not self._finder.find_scan(pages[0]):
            raise ValueError("the scan was not found")
        # Of two segmentations of a page, the one that was edited last is used.
        pages_by_number = {page.number: page for page in sorted(pages, key=_get_last_edit_time)}
        errors = []

        def iter_readings() -> Iterator[PageReading]:
            for _, page in sorted(pages_by_number.items()):
                errors.extend((merge := self._merge_page(page)).errors)
                yield merge.build_reading()

        with self._guard.write_file(path) as temporary_path:
            write_searchable_pdf(iter_readings(), temporary_path)
        return errors

    def _write_page(self, path: Path, page: ReviewPage) -> list[str]:
        merge = self._merge_page(page)
        if self._format_name == "text":
            content = "".join(f"{text}\n" for text in merge.list_texts()).encode()
        elif isinstance(merge, AnnotatedPageMerge):
            content = merge.serialize(self._format_name)
        else:
            content = merge.serialize(self._format_name, self._write_image(page, merge))
        self._guard.write_bytes(path, content)
        return merge.errors

    def _merge_page(self, page: ReviewPage) -> AnnotatedPageMerge | DetectedPageMerge:
        if page.kind == "annotated":
            return AnnotatedPageMerge(page, self._layouts[page.key], self._replace_text)
        return DetectedPageMerge(page, self._finder.find_scan(page))

    def _write_image(self, page: ReviewPage, merge: DetectedPageMerge) -> str:
        """Writes the page's image unless it is a file of its own. Returns the path that the XML declares."""
        scan = self._finder.find_scan(page)
        if not (image_path := self._get_image_path(page)):
            directory = self._get_output_path(page).parent.resolve()
            return rebase_path(str(scan), directory) if scan else Path(page.file).name
        if scan:
            content = (
                encode_page_image(merge.build_reading().load_image())
                if _is_rendered(page)
                else scan.read_bytes()
            )
            self._guard.write_bytes(image_path, content)
        return image_path.name

    def _get_output_path(self, page: ReviewPage) -> Path:
        return (self._directory / page.output).with_suffix(".txt" if self._format_name == "text" else ".xml")

    def _get_image_path(self, page: ReviewPage) -> Path | None:
        if page.kind != "detected" or self._format_name in ("text", "pdf"):
            return None
        if _is_rendered(page):
            return self._get_output_path(page).with_suffix(".jpg")
        is_archived = (scan := self._finder.find_scan(page)) and not isinstance(scan, Path)
        return self._get_output_path(page).with_suffix(Path(page.file).suffix) if is_archived else None

    def _iter_input_paths(self) -> Iterator[str | Path]:
        yield from self._paths
        yield from (Path(page.file).expanduser() for page in self.pages)
        scans = {self._finder.find_scan(page) for page in self.pages if page.kind == "detected"}
        yield from map(str, filter(None, scans))
        yield from (str(source.file) for source in self._layouts.values() if source)

    def _format_crop_rows(self) -> Iterator[str]:
        """Yields the table that `ngi-jax read` writes, with a `checked` column."""
        table_format, columns = FORMATS["tsv"], OutputColumns()
        yield table_format.format_header(columns).rstrip("\n") + "\tchecked\n"
        for page in self._all_pages:
            for line in page.lines if page.kind == "crop" else ():
                if correction := get_correction(line):
                    file, reading = str(Path(page.file).expanduser()), LineReading(correction.reading, ())
                    crop = PageReading(file, (reading,), page.size, (1, 1), "crop")
                    row = table_format.format_row(file, crop, reading, columns).rstrip("\n")
                    yield f"{row}\t{'yes' if line.is_checked else 'no'}\n"


def _is_rendered(page: ReviewPage) -> bool:
    return page.is_pdf or page.page_count > 1


def _assign_outputs(pages: Sequence[ReviewPage], earlier_pages: Sequence[ReviewPage]) -> list[ReviewPage]:
    """Sets `output` as `ngi-jax read` would. A page keeps the path that an earlier merge gave it."""
    outputs = {page.key: page.output for page in earlier_pages if page.output}
    names = {
        page.key: path.with_stem(f"{path.stem}-{page.number:04}") if page.page_count > 1 else path
        for page in pages
        if page.kind != "crop" and page.key not in outputs
        for path in [Path(page.file).expanduser()]
    }
    if names:
        paths = assign_output_paths(list(names.values()), Path(), ".xml", map(Path, outputs.values()))
        outputs |= dict(zip(names, map(Path.as_posix, paths), strict=True))
    return [replace(page, output=outputs.get(page.key, "")) for page in pages]


def _assign_pdf_paths(first_pages: Sequence[ReviewPage]) -> list[Path]:
    """Names each document like its file, in the subdirectory of its first page's output."""
    paths: list[Path] = []
    for parent, pages in groupby(first_pages, lambda page: Path(page.output).parent):
        paths += assign_output_paths([Path(Path(page.file).name) for page in pages], parent, ".pdf", paths)
    return paths


def _get_last_edit_time(page: ReviewPage) -> int:
    return max((line.edit.time for line in page.lines if line.edit), default=0)
