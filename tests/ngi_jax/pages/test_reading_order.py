"""The reading order of regions and lines."""

import pytest

from ngi_jax.pages.document import Document


def list_line_ids(xml):
    return "".join(line.id for line in Document.parse(xml.encode()).layout.lines)


def build_block(name, next_name=""):
    line = f'<TextLine ID="{name}"><String ID="s{name}"/></TextLine>'
    return f'<TextBlock ID="{name.upper()}" IDNEXT="{next_name.upper()}">{line}</TextBlock>'


def build_alto(blocks, references=()):
    members = "".join(f'<ElementRef REF="{reference}"/>' for reference in references)
    order = f"<ReadingOrder><OrderedGroup>{members}</OrderedGroup></ReadingOrder>"
    return f"<alto>{order}<Layout><Page><PrintSpace>{''.join(blocks)}</PrintSpace></Page></Layout></alto>"


@pytest.mark.parametrize(
    ("references", "expected"),
    [
        (["C", "A", "B"], "cab"),
        (["C B", "A"], "cba"),
        (["b", "sc", "A"], "bca"),
        (["missing", "C"], "cab"),
        (["B", "A", "C", "A", "B"], "bac"),
    ],
)
def test_alto_reading_order_precedes_idnext(references, expected):
    blocks = [build_block("a", "b"), build_block("b"), build_block("c")]
    assert list_line_ids(build_alto(blocks, references)) == expected


@pytest.mark.parametrize(
    ("next_names", "expected"),
    [(("", "a", "b"), "cba"), (("c", "", ""), "acb"), (("c", "a", "b"), "acb"), (("a", "x", ""), "abc")],
    ids=["chain", "partial chain", "cycle", "self and dangling references"],
)
def test_alto_idnext_is_followed(next_names, expected):
    assert list_line_ids(build_alto(map(build_block, "abc", next_names))) == expected


def test_alto_idnext_passes_through_composed_blocks_and_illustrations():
    composed = f'<ComposedBlock ID="X">{build_block("a")}{build_block("b", "a")}</ComposedBlock>'
    blocks = [composed, '<Illustration ID="I" IDNEXT="X"/>', build_block("c", "i")]
    assert list_line_ids(build_alto(blocks)) == "cba"


def test_alto_reading_order_interleaves_the_lines_of_blocks():
    blocks = ['<TextBlock><TextLine ID="a"/><TextLine ID="c"/></TextBlock>', build_block("b")]
    assert list_line_ids(build_alto(blocks, "abc")) == "abc"


@pytest.mark.parametrize("template", ['index="{}"', 'custom="readingOrder {{index:{};}}"'])
def test_page_lines_follow_their_index(template):
    lines = "".join(f'<TextLine id="{name}" {template.format(n)}/>' for name, n in (("b", 10), ("a", 9)))
    assert list_line_ids(f"<PcGts><Page><TextRegion>{lines}</TextRegion></Page></PcGts>") == "ab"
