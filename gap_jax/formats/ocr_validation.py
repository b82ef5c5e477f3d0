"""Rejects OCR output that is an error response, is incomplete, or describes several pages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gap_jax.formats.box_fields import Fields, normalize_fields, parse_coordinate, parse_positional_entry

MULTIPLE_PAGES_MESSAGE = "the file contains several pages; save the boxes of each page in a separate file"
PAGE_NUMBER_FIELDS = ("pagenum", "pagenumber", "pageindex", "page")
PAGE_LIST_FIELDS = ("pages", "readresults", "recognitionresults", "responses", "ocrresults")

# An object with one of these fields is a tool's result for a whole image.
_RESULT_FIELDS = {"rectexts", "txts", "res", "unassigned", "readresult", "analyzeresult", "regions", "blocks"}
_RESULT_FIELDS |= {"textannotations", "fulltextannotation", *PAGE_LIST_FIELDS}
_FAILED_STATUSES = {"failed", "canceled", "running", "notstarted", "in_progress"}  # Azure and Textract


def validate_response(fields: Fields) -> None:
    """Raises `ValueError` if an object that is not a box reports an error or has several pages."""
    if cause := _find_error(fields):
        raise ValueError(
            f"the file is an OCR error response ({' '.join(cause.split())[:200]}); repeat the OCR"
        )
    metadata = fields.get("documentmetadata")  # Textract
    if any(isinstance(fields.get(name), list) and len(fields[name]) > 1 for name in PAGE_LIST_FIELDS) or (
        isinstance(metadata, Mapping) and str(normalize_fields(metadata).get("pages", 1)) not in ("0", "1")
    ):
        raise ValueError(MULTIPLE_PAGES_MESSAGE)
    if fields.get("nexttoken"):
        raise ValueError("the response is incomplete (it has a NextToken); save the Blocks of all its parts")


def validate_single_page(children: Sequence[Any]) -> None:
    """Raises `ValueError` if the elements of a list are pages. They may be boxes, lines or blocks."""
    objects = [normalize_fields(child) for child in children if isinstance(child, Mapping)]
    page_count = sum(map(_is_positional_page, children)) + sum(
        bool(fields.keys() & _RESULT_FIELDS) or isinstance(fields.get("text"), list) for fields in objects
    )
    if page_count > 1 or len({get_page_key(fields) for fields in objects} - {None}) > 1:
        raise ValueError(MULTIPLE_PAGES_MESSAGE)


def get_page_key(fields: Fields) -> str | None:
    """Returns a value that differs between the objects of different pages, or None if there is no page."""
    for name in PAGE_NUMBER_FIELDS:
        if fields.get(name) is not None:
            return str(fields[name])
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # pdfplumber's offset in the document
        return str(round(parse_coordinate(fields["doctop"]) - parse_coordinate(fields["top"]), -1) + 0.0)
    return None


def _is_positional_page(node: Any) -> bool:
    """Detects a page of PaddleOCR 2, EasyOCR or PyMuPDF, which is a list of boxes that are lists."""
    return isinstance(node, list | tuple) and bool(node) and parse_positional_entry(node[0]) is not None


def _find_error(fields: Fields) -> str | None:
    error = fields.get("error")  # Google, Azure and boto3
    if isinstance(error, Mapping):
        details = normalize_fields(error)
        code = details.get("code") or 0
        error = details.get("message") or (f"code {code}" if str(code) != "0" else None)
    if error:
        return str(error)
    if str(fields.get("errorcode") or 0) != "0":  # PaddleOCR's server
        return str(fields.get("errormsg") or f"code {fields['errorcode']}")
    if str(fields.get("type")).endswith("Exception"):  # the `__type` of AWS
        return str(fields.get("message") or fields["type"])
    status = str(fields.get("jobstatus") or fields.get("status"))
    if status.casefold() in _FAILED_STATUSES:
        return str(fields.get("statusmessage") or f"status {status}")
    return None
