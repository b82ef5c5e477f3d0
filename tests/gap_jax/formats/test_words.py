import json

import pytest

from gap_jax.formats.words import load_words, parse_words, to_boxes

WORDS = [("1.50", [10, 20, 40, 30]), ('"é', [50, 20, 100, 32])]
SIZE = (200, 100)


def map_words(format_word):
    return [format_word(text, *bounds) for text, bounds in WORDS]


def create_corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def create_points(*bounds):
    return [{"x": x, "y": y} for x, y in create_corners(*bounds)]


PLAIN_RECORDS = map_words(lambda text, *bounds: {"bbox": bounds, "text": text})
FORMATS = {
    "plain": PLAIN_RECORDS,
    "wrapped": {"image": "a.png", "Words": PLAIN_RECORDS, "lines": [{"bbox": [0, 0, 9, 9], "text": "both"}]},
    "named": map_words(
        lambda text, x0, y0, x1, y1: {"Text": text, "x_min": x0, "y_min": y0, "x_max": x1, "y_max": y1}
    ),
    "one-based names": map_words(
        lambda text, x0, y0, x1, y1: {"word": text, "box": {"x1": x0, "y1": y0, "x2": x1, "y2": y1}}
    ),
    "sized": map_words(
        lambda text, x0, y0, x1, y1: {"text": text, "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}
    ),
    "pdfplumber": map_words(
        lambda text, x0, y0, x1, y1: {
            "text": text,
            "x0": x0,
            "x1": x1,
            "top": y0,
            "bottom": y1,
            "y0": 70,
            "y1": 80,
        }
    ),
    "pymupdf": map_words(lambda text, *bounds: [*bounds, text, 0, 0, 0]),
    "easyocr": map_words(lambda text, *bounds: [create_corners(*bounds), text, 0.9]),
    "pairs": map_words(lambda text, *bounds: [text, bounds]),
    "rapidocr": map_words(lambda text, *bounds: {"box": create_corners(*bounds), "txt": text, "score": 0.9}),
    "paddleocr 2": [map_words(lambda text, *bounds: [create_corners(*bounds), [text, 0.9]])],
    "paddleocr 3": {
        "res": {
            "rec_texts": [text for text, _ in WORDS],
            "rec_polys": [create_corners(*box) for _, box in WORDS],
        }
    },
    "pytesseract": {
        "level": [1, 5, 5],
        "left": [0, 10, 50],
        "top": [0, 20, 20],
        "width": [200, 30, 50],
        "height": [100, 10, 12],
        "text": ["", "1.50", '"é'],
    },
    "google": {
        "textAnnotations": [
            {"description": "all", "boundingPoly": {"vertices": create_points(0, 0, 99, 99)}},
            *map_words(
                lambda text, *bounds: {
                    "description": text,
                    "boundingPoly": {"vertices": create_points(*bounds)},
                }
            ),
        ]
    },
    "azure": {
        "readResult": {
            "blocks": [
                {
                    "lines": [
                        {
                            "text": "both",
                            "boundingPolygon": create_points(10, 20, 100, 32),
                            "words": map_words(
                                lambda text, *bounds: {
                                    "text": text,
                                    "boundingPolygon": create_points(*bounds),
                                }
                            ),
                        }
                    ]
                }
            ]
        }
    },
    "textract": {
        "Blocks": [
            {"BlockType": "LINE", "Text": "both"},
            *map_words(
                lambda text, x0, y0, x1, y1: {
                    "BlockType": "WORD",
                    "Text": text,
                    "Geometry": {
                        "BoundingBox": {
                            "Left": x0 / 200,
                            "Top": y0 / 100,
                            "Width": (x1 - x0) / 200,
                            "Height": (y1 - y0) / 100,
                        }
                    },
                }
            ),
        ]
    },
}
TEXTS, BOUNDS = map(list, zip(*WORDS, strict=True))
TESSERACT_COLUMNS = FORMATS["pytesseract"] | {"text": [float("nan"), *TEXTS]}
EASYOCR_RECORDS = map_words(
    lambda text, *bounds: {"boxes": create_corners(*bounds), "text": text, "confident": 0.9}
)


def create_azure_page(unit, scale, text_field, shape_field):
    words = map_words(
        lambda text, *bounds: {
            text_field: text,
            shape_field: [value * scale for point in create_corners(*bounds) for value in point],
        }
    )
    return {"width": 200 * scale, "height": 100 * scale, "unit": unit, "words": words}


def create_google_word(text, bounds, has_break=True):
    symbols = [{"text": character} for character in text]
    symbols[-1]["property"] = {"detectedBreak": {"type": "SPACE"}} if has_break else {}
    return {"boundingBox": {"vertices": create_points(*bounds)}, "symbols": symbols}


def create_google_annotation(words):
    blocks = [{"blockType": "PICTURE"}, {"blockType": "TEXT", "paragraphs": [{"words": words}]}]
    return {"text": "all", "pages": [{"width": 200, "height": 100, "blocks": blocks}]}


def create_pymupdf_page(spans):
    """Returns a page in points, at half the size of the image."""
    image_block = {"number": 0, "type": 1, "bbox": [0, 0, 9, 9], "width": 3, "height": 3, "image": ""}
    line = {"bbox": [5, 10, 50, 16], "spans": spans}
    text_block = {"number": 1, "type": 0, "bbox": line["bbox"], "lines": [line]}
    return {"width": 100, "height": 50, "blocks": [image_block, text_block]}


PYMUPDF_FRAGMENTS = [
    ("1.", [5, 10, 12, 15]),
    ("50", [12, 10, 20, 15]),
    (" ", [20, 10, 25, 15]),
    ('"é', [25, 10, 50, 16]),
]
FORMATS |= {
    "pandas records": [
        dict(zip(TESSERACT_COLUMNS, row, strict=True))
        for row in zip(*TESSERACT_COLUMNS.values(), strict=True)
    ],
    "pandas columns": {name: dict(enumerate(values)) for name, values in TESSERACT_COLUMNS.items()},
    "grouped by line": [[record] for record in PLAIN_RECORDS],
    "easyocr dict": EASYOCR_RECORDS,
    "easyocr json": list(map(json.dumps, EASYOCR_RECORDS)),
    "rapidocr columns": {"txts": TEXTS, "boxes": [create_corners(*bounds) for bounds in BOUNDS]},
    "paddleocr 3 rectangles": {"rec_texts": TEXTS, "rec_boxes": BOUNDS},
    "paddleocr 3 server": {
        "errorCode": 0,
        "errorMsg": "Success",
        "result": {"ocrResults": [{"prunedResult": FORMATS["paddleocr 3"]["res"]}]},
    },
    "azure read 3.2": {
        "status": "succeeded",
        "analyzeResult": {"readResults": [create_azure_page("pixel", 1, "text", "boundingBox")]},
    },
    "azure document intelligence": {
        "analyzeResult": {
            "paragraphs": [{"content": "both"}],
            "pages": [create_azure_page("inch", 0.01, "content", "polygon")],
        }
    },
    "azure ocr": {
        "regions": [
            {
                "boundingBox": "10,20,90,12",
                "words": map_words(
                    lambda text, x0, y0, x1, y1: {
                        "text": text,
                        "boundingBox": f"{x0},{y0},{x1 - x0},{y1 - y0}",
                    }
                ),
            }
        ]
    },
    "google full text": {
        "error": {"code": 0, "message": ""},
        "textAnnotations": [],
        "fullTextAnnotation": create_google_annotation(
            [
                create_google_word("1", [10, 20, 18, 30], has_break=False),
                create_google_word(".50", [19, 20, 40, 30]),
                create_google_word(*WORDS[1]),
            ]
        ),
    },
    "google normalized vertices": create_google_annotation(
        map_words(
            lambda text, x0, y0, x1, y1: (
                create_google_word(text, [0] * 4)
                | {
                    "boundingBox": {
                        "vertices": [],
                        "normalizedVertices": create_points(x0 / 200, y0 / 100, x1 / 200, y1 / 100),
                    }
                }
            )
        )
    ),
    "pymupdf dict": create_pymupdf_page([{"text": text, "bbox": bbox} for text, bbox in PYMUPDF_FRAGMENTS]),
    "pymupdf rawdict": create_pymupdf_page(
        [{"bbox": [5, 10, 50, 16], "chars": [{"c": text, "bbox": bbox} for text, bbox in PYMUPDF_FRAGMENTS]}]
    ),
    "pymupdf blocks": [[0, 0, 9, 9, "<image: DeviceRGB, width: 3>", 0, 1], *FORMATS["pymupdf"]],
}
TESSERACT = (
    "level\tpage_num\tblock_num\tpar_num\tline_num\tword_num\tleft\ttop\twidth\theight\tconf\ttext\n"
    "1\t1\t0\t0\t0\t0\t0\t0\t200\t100\t-1\t\n"
    "5\t1\t1\t1\t1\t1\t0\t10\t200\t1\t95.0\t \n"
    "5\t1\t2\t1\t1\t1\t10\t20\t30\t10\t96.5\t1.50\n"
    '5\t1\t2\t1\t1\t2\t50\t20\t50\t12\t12.5\t"é\n'
)


def assert_expected_boxes(boxes):
    assert list(zip(boxes.texts, boxes.bounds.round(3).tolist(), strict=True)) == WORDS


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_gives_the_same_boxes(format_name):
    assert_expected_boxes(parse_words(json.dumps(FORMATS[format_name]).encode(), SIZE))
    assert_expected_boxes(to_boxes(FORMATS[format_name], SIZE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        TESSERACT,
        TESSERACT.replace("\t\n", "\n").replace("\n", "\r\n"),
        'Page 3\n\nText;X0;Y0;X1;Y1\n1.50;10,0;20;40;30\n;;;;\n"""é";50;20;100;32\n',
        "\n".join(map(json.dumps, PLAIN_RECORDS)),
        json.dumps(PLAIN_RECORDS, ensure_ascii=False).replace('"1.50"', "1.50"),
    ],
)
def test_parses_text_formats_in_each_encoding(text, encoding):
    assert_expected_boxes(parse_words(text.encode(encoding)))


@pytest.mark.parametrize(
    "text", ["[]", '{"words": []}', "[null]", '{"responses": [{}]}', TESSERACT.split("\n5")[0]]
)
def test_a_blank_page_has_no_boxes(text):
    assert parse_words(text.encode()).bounds.shape == (0, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected JSON"),
        (b'[{"bbox": [1, 2, 3, 4], "text": "a"}', "not valid JSON"),
        (b'[{"bbox": [1, 2, 3, 4], "text": "\xe9"}]', "not UTF-8"),
        (b'[{"bbox": [1, 2, 3, 4], "text": "a"}, {"bbox": [1, 2, 3, 4], "mot": "a"}]', "box 2: no text"),
        (b'[{"bbox": [1, 2, 3], "text": "a"}]', "box 1: no coordinates"),
        (b'[{"bbox": [1, 2, 3, NaN], "text": "a"}]', "not a finite"),
        (b'[{"bbox": [50, 20, 30, 10], "text": "a"}]', "ends before it starts"),
        (b'[{"bbox": [0.1, 0.2, 0.3, 0.4], "text": "a"}]', "fractions"),
        (b'{"pages": [{"words": []}, {"words": []}]}', "several pages"),
        (TESSERACT.replace("5\t1\t2\t1\t1\t2", "5\t2\t2\t1\t1\t2").encode(), "several pages"),
        (b"level\tleft\ttop\twidth\theight\n5\t1\t2\t3\t4", "line 2: no text"),
        (b"[" * 100_000, "nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_file_and_cause(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.json: .*{message}"):
        load_words(tmp_path / "a.json")


@pytest.mark.parametrize(
    "pages",
    [
        *(
            [FORMATS[name]] * 2
            for name in (
                "paddleocr 3",
                "easyocr",
                "pymupdf",
                "pymupdf dict",
                "pytesseract",
                "google",
                "azure",
            )
        ),
        FORMATS["paddleocr 2"] * 2,
        {"responses": [FORMATS["google"]] * 2},
        {"analyzeResult": {"readResults": [{"lines": []}] * 2}},
        FORMATS["textract"] | {"DocumentMetadata": {"Pages": 2}},
        [{"page": number, "words": PLAIN_RECORDS} for number in (1, 2)],
        [
            [record | {"doctop": record["top"] + offset} for record in FORMATS["pdfplumber"]]
            for offset in (0, 792)
        ],
    ],
)
def test_several_pages_are_rejected(pages):
    with pytest.raises(ValueError, match="several pages"):
        parse_words(json.dumps(pages).encode(), SIZE)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"error": {"code": 3, "message": "Bad image"}, "textAnnotations": []}, "Bad image"),
        ({"responses": [{"error": {"code": 7}}]}, "code 7"),
        ({"status": "running"}, "status running"),
        ({"JobStatus": "FAILED", "StatusMessage": "Too large", "Blocks": []}, "Too large"),
        ({"__type": "ThrottlingException", "Message": "Rate exceeded"}, "Rate exceeded"),
        ({"errorCode": 500, "errorMsg": "Internal error"}, "Internal error"),
        (FORMATS["textract"] | {"NextToken": "a"}, "incomplete"),
    ],
)
def test_error_responses_are_rejected_with_their_cause(response, cause):
    with pytest.raises(ValueError, match=cause):
        parse_words(json.dumps(response).encode(), SIZE)


def test_the_word_nan_is_kept():
    assert to_boxes(FORMATS["pytesseract"] | {"text": ["nan", "nan", "NA"]}).texts == ("nan", "NA")
