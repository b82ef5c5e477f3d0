"""Markup that depends on the text: review status, markers, word boxes, hyphenation and tags."""

import pytest
from lxml import etree

from ngi_jax.pages.document import Document
from ngi_jax.pages.layout import UNREAD_MARKER
from ngi_jax.prediction import Reading


def write_texts(content, *texts):
    """Returns the XML with `texts` as predictions. None is a line that was not read."""
    predictions = [None if text is None else Reading(text, 0.5) for text in texts]
    return Document.parse(content).serialize_with_predictions(predictions)


def list_attribute(content, tag, name):
    return [element.get(name) for element in etree.fromstring(content).iter(f"{{*}}{tag}")]


def build_strings(*boxes):
    """Takes (left, width, text) tuples."""
    return "<SP/>".join(
        f'<String ID="s{left}" HPOS="{left}" VPOS="20" WIDTH="{width}" HEIGHT="40" CONTENT="{text}"/>'
        for left, width, text in boxes
    )


def test_page_review_status_is_reset_at_every_level(factory):
    properties = '<Property key="status" value="GT"/><Property key="editor" value="reviewer"/>'
    line = factory.build_page_line(
        1, properties, attributes='custom="status {value:FINAL;} x {status:DONE;}"'
    )
    content = factory.write_page("a.xml", [line]).read_bytes()
    content = content.replace(b"</Metadata>", b'<TranskribusMetadata status="GT"/></Metadata>')
    output = write_texts(content.replace(b"<TextRegion ", b'<TextRegion status="GT" '), "un")
    assert output.count(b"IN_PROGRESS") == 5 and b"reviewer" not in output


@pytest.mark.parametrize("text", ["old 1", None])
def test_alto_correction_status_is_removed_at_every_level(factory, text):
    content = factory.write_alto("a.xml", [factory.build_alto_line(1)]).read_bytes()
    for tag in (b"<TextBlock ", b"<TextLine ", b"<String "):
        content = content.replace(tag, tag + b'CS="true" ')
    output = write_texts(content.replace(b"<Page ", b'<Page ACCURACY="100" '), text)
    assert b"CS=" not in output and b"ACCURACY" not in output


@pytest.mark.parametrize(
    ("format_name", "version"), [("alto", 2), ("alto", 4), ("page", 2010), ("page", 2013), ("page", 2019)]
)
def test_unread_line_is_emptied_and_marked_until_it_is_read(factory, format_name, version):
    content = getattr(factory, f"write_{format_name}")("a.xml", version=version).read_bytes()
    content = content.replace(b'<Tags><OtherTag ID="T1" LABEL="Main"/></Tags>', b"")

    def list_markers(output):
        lines = [etree.tostring(line).decode() for line in etree.fromstring(output).iter("{*}TextLine")]
        return [line.count(UNREAD_MARKER) + line.count("ngi-jax-not-read") for line in lines]

    output = write_texts(write_texts(content, "un", None, ""), "un", None, "")
    assert b"old" not in output and output.count(UNREAD_MARKER.encode()) == 1
    assert list_markers(output) == [0, 1, 0]
    assert list_markers(write_texts(output, "un", "deux", "")) == [0, 0, 0]


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_empty_prediction_with_alternatives_loads_as_empty(factory, format_name):
    document = Document.parse(getattr(factory, f"write_{format_name}")("a.xml").read_bytes())
    output = document.serialize_with_predictions([Reading("", 0.5, (("", 0.5), ("other", 0.25)))] * 3)
    assert b"other" in output and not any(line.text for line in Document.parse(output).layout.lines)


def test_region_with_text_but_no_lines_is_reported_and_marked(run_cli, factory):
    region = '</TextRegion><TextRegion id="s" comments="x"><TextEquiv><Unicode>old</Unicode></TextEquiv>'
    factory.write_image("a.png")
    path = factory.write_page("a.xml", [factory.build_page_line(1), region])
    _, output, errors = run_cli("read", path, "--format", "page")
    assert list_attribute(output.encode(), "TextRegion", "comments") == [None, f"x; {UNREAD_MARKER}"]
    assert "has text but no lines" in errors


@pytest.mark.parametrize(
    ("boxes", "text", "expected"),
    [
        (
            [(200, 60, ""), (20, 20, ""), (50, 140, "")],
            "le vingtième jour",
            {20: "le", 50: "vingtième", 200: "jour"},
        ),
        ([(20, 50, ""), (80, 45, ""), (130, 50, "")], "de la paroissiale", {20: "de la", 80: "paroissiale"}),
        (
            [(20, 20, ""), (50, 110, ""), (170, 60, "")],
            "le dix huit mars",
            {20: "le", 50: "dix huit", 170: "mars"},
        ),
        (
            [(20, 50, "Saint"), (75, 50, "Denis"), (130, 50, "dela"), (190, 50, "Rive")],
            "SaintDenis de la Rive",
            {20: "SaintDenis", 130: "de la", 190: "Rive"},
        ),
    ],
)
def test_words_are_matched_to_boxes_by_position_width_and_text(factory, boxes, text, expected):
    content = factory.write_alto("a.xml", [factory.build_alto_line(1, build_strings(*boxes))]).read_bytes()
    output = write_texts(content, text)
    lefts, texts = (list_attribute(output, "String", name) for name in ("HPOS", "CONTENT"))
    assert dict(zip(map(int, lefts), texts, strict=True)) == expected
    assert Document.parse(output).layout.lines[0].text == text


def test_merged_strings_keep_their_tags_and_references(factory):
    strings = build_strings((20, 50, "Saint"), (75, 50, "Denis")).replace('"s75"', '"s75" TAGREFS="T1"')
    content = factory.write_alto("a.xml", [factory.build_alto_line(1, strings)]).read_bytes()
    order = b'<ReadingOrder><OrderedGroup><ElementRef REF="s75"/></OrderedGroup></ReadingOrder>'
    output = write_texts(content.replace(b"<Layout>", order + b"<Layout>"), "Saint-Denis")
    assert [list_attribute(output, "String", name) for name in ("WIDTH", "TAGREFS")] == [["105"], ["T1"]]
    assert list_attribute(output, "ElementRef", "REF") == ["l1"]


@pytest.mark.parametrize(
    ("texts", "expected_hyphens", "expected_word"),
    [
        (("la pa-", "roisse de"), ["-"], "paroisse"),
        (("la pa", "roisse"), [], "paroisse"),
        (("pa-", None), ["-"], None),
    ],
)
def test_alto_hyphenation_is_updated(factory, texts, expected_hyphens, expected_word):
    first, second = (f'<String CONTENT="x" SUBS_TYPE="HypPart{n}" SUBS_CONTENT="xx"/>' for n in (1, 2))
    lines = [factory.build_alto_line(1, first + '<HYP CONTENT="-"/>'), factory.build_alto_line(2, second)]
    output = write_texts(factory.write_alto("a.xml", lines).read_bytes(), *texts)
    assert list_attribute(output, "HYP", "CONTENT") == expected_hyphens
    assert list_attribute(output, "String", "SUBS_CONTENT") == [expected_word] * 2
    assert [line.text for line in Document.parse(output).layout.lines] == [text or "" for text in texts]


@pytest.mark.parametrize(
    ("text", "expected_span"),
    [
        ("par Martin fils", (4, 6)),
        ("et par Marlin", (7, 6)),
        ("pa Martins fil", (3, 7)),
        ("par eux fils", None),
    ],
)
def test_page_character_tags_follow_their_text(factory, text, expected_span):
    template = "person {{offset:{}; length:{}; role:x;}}"
    old_text = "<TextEquiv><Unicode>par Martin fils</Unicode></TextEquiv>"
    line = factory.build_page_line(1, old_text, attributes=f'custom="{template.format(4, 6)}"')
    output = write_texts(factory.write_page("a.xml", [line]).read_bytes(), text)
    assert list_attribute(output, "TextLine", "custom") == [
        template.format(*expected_span) if expected_span else ""
    ]


def test_conversion_keeps_regions_without_lines(run_cli, factory, tmp_path):
    kinds = ["Text", "Image", "Separator", "Table"]
    regions = "".join(
        f'<{kind}Region id="{kind}"><Coords points="1,1 9,1 9,9"/></{kind}Region>' for kind in kinds
    )
    factory.write_image("a.png")
    path = factory.write_page("a.xml")
    path.write_text(path.read_text().replace("</Page>", f"{regions}</Page>"))
    assert run_cli("read", "a.xml", "--format", "alto", "-o", "b.xml")[0] == 0
    assert run_cli("read", "b.xml", "--format", "page", "-o", "c.xml")[0] == 0
    _, *converted = Document.parse((tmp_path / "c.xml").read_bytes()).layout.regions
    assert [(region.id, region.kind, region.polygon.tolist()) for region in converted] == [
        (kind, kind, [[1, 1], [9, 1], [9, 9]]) for kind in kinds
    ]
