"""Writing predictions to ALTO and PAGE."""

import json
import zipfile

import pytest
from lxml import etree

from ngi_jax.data.dataset import load_rows


def read_to_xml(run_cli, *arguments):
    status, output, _ = run_cli("read", *arguments)
    assert status == 0
    return etree.fromstring(output.encode())


def list_child_tags(element):
    return [etree.QName(child).localname for child in element]


def serialize_without_text(path):
    tree = etree.parse(path)
    etree.strip_elements(tree, "{*}TextEquiv", with_tail=False)
    etree.strip_attributes(tree, "CONTENT", "WC", "CC")
    return etree.tostring(tree, method="c14n"), tree.docinfo.standalone


@pytest.fixture(autouse=True)
def page_image(factory):
    factory.write_image("a.png")


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_only_the_text_changes(run_cli, factory, tmp_path, format_name):
    original_content = (path := getattr(factory, f"write_{format_name}")("a.xml")).read_bytes()
    assert run_cli("read", "a.xml", "--format", format_name, "-o", "out") == (0, "", "")
    assert [row.text for row in load_rows("out")] == factory.expected_texts
    assert serialize_without_text(tmp_path / "out/a.xml") == serialize_without_text(path)
    assert path.read_bytes() == original_content


@pytest.mark.parametrize(("source", "target"), [("alto", "page"), ("page", "alto")])
def test_format_conversion_preserves_lines(run_cli, factory, tmp_path, source, target):
    invalid_line = "<TextLine/>"
    getattr(factory, f"write_{source}")(
        "a.xml", [invalid_line, *map(getattr(factory, f"build_{source}_line"), (1, 2, 3))]
    )
    assert run_cli("read", "a.xml", "--format", target, "-o", "b.xml")[0] == 1
    assert "not read by ngi-jax" in (tmp_path / "b.xml").read_text()
    source_rows, target_rows = load_rows("a.xml"), load_rows("b.xml")
    assert [(row.image.page.format, row.text) for row in target_rows] == [
        (target, text) for text in factory.expected_texts
    ]
    assert [(row.image.id, row.image.read_bytes()) for row in target_rows] == [
        (row.image.id, row.image.read_bytes()) for row in source_rows
    ]


def test_alto_strings_are_filled_or_merged_and_stale_data_is_removed(run_cli, factory):
    words = (
        '<String HPOS="21" CONTENT="x" CS="true"><ALTERNATIVE>y</ALTERNATIVE><Glyph CONTENT="x"/></String>'
        '<SP/><String HPOS="99" CONTENT="z" SUBS_TYPE="HypPart1" SUBS_CONTENT="zz"/><HYP CONTENT="-"/>'
    )
    factory.write_alto(
        "a.xml",
        [
            factory.build_alto_line(1, words),
            factory.build_alto_line(2, words),
            factory.build_alto_line(3, ""),
        ],
    )
    merged, filled, created = read_to_xml(run_cli, "a.xml", "--format", "alto", "--n-best", 2).iter(
        "{*}TextLine"
    )
    assert list_child_tags(merged) == list_child_tags(created) == ["String"] and list_child_tags(filled) == [
        "String",
        "SP",
        "String",
    ]
    assert (merged[0].get("CONTENT"), merged[0].get("WIDTH"), merged[0][0].text) == ("un", "260", "uns")
    assert dict(filled[0].attrib) == {"HPOS": "21", "CONTENT": "deux", "WC": "0.7500", "CC": "2 2 2 2"}
    assert set(filled[2].attrib) == set(filled[0].attrib)
    assert [[child.text for child in string] for string in filled[::2]] == [[], ["motss"]]


@pytest.mark.parametrize(("version", "expected_texts"), [(2013, ["un"]), (2019, ["un", "uns"])])
def test_page_words_regions_and_annotations_match_the_prediction(run_cli, factory, version, expected_texts):
    stale = "<TextEquiv><PlainText>stale</PlainText><Unicode>stale</Unicode></TextEquiv>"
    word = f'<Word><Coords points="1,1 9,9"/><Glyph>{stale}</Glyph>{stale}</Word>'
    custom = 'custom="readingOrder {index:0;} person {offset:0; length:5;}"'
    lines = [factory.build_page_line(n, word * 2 + stale + "<TextStyle/>", attributes=custom) for n in (1, 2)]
    factory.write_page("a.xml", [*lines, stale], version=version)
    root = read_to_xml(run_cli, "a.xml", "--format", "page", "--n-best", 2)
    first, second = root.iter("{*}TextLine")
    assert b"stale" not in etree.tostring(root)
    assert list_child_tags(first) == [
        "Coords",
        "Baseline",
        "Word",
        "Word",
        *["TextEquiv"] * len(expected_texts),
        "TextStyle",
    ]
    assert [child.text for child in first.iter("{*}Unicode")] == expected_texts
    assert dict(first[4].attrib) == {"conf": "0.7500"} | ({"index": "1"} if version >= 2016 else {})
    assert [word.findtext("{*}TextEquiv/{*}Unicode") for word in second.iter("{*}Word")] == ["deux", "mots"]
    assert root.findtext(".//{*}TextRegion/{*}TextEquiv/{*}Unicode") == "un\ndeux mots"
    assert list_child_tags(first.getparent())[-2:] == ["TextLine", "TextEquiv"]
    assert first.get("custom") == "readingOrder {index:0;}"


def test_pages_with_the_same_filename_get_distinct_output_paths(run_cli, factory, tmp_path):
    names = ["one/page/1.xml", "two/page/1.xml"]
    for name in names:
        factory.write_page(f"x/{name}"), factory.write_image(f"x/{name[:3]}/a.png")
    assert (
        run_cli("read", "x", "--format", "page", "-o", "out")[0]
        == run_cli("read", "x", "-o", "out.zip")[0]
        == 0
    )
    with zipfile.ZipFile("out.zip") as archive:
        assert [archive.read(name) for name in names] == [(tmp_path / "out" / n).read_bytes() for n in names]


def test_output_rows_include_the_file_and_line_id(run_cli, factory):
    factory.write_alto("a.xml", [factory.build_alto_line(2)])
    table = run_cli("read", "a.xml", "--format", "tsv")[1]
    assert table == "file\tline\ttext\tconfidence\terror_rate\na.xml\tl2\tdeux mots\t0.7500\t0.0315\n"
    row = json.loads(run_cli("read", "a.xml", "--format", "jsonl")[1])
    assert (row["file"], row["line"]) == ("a.xml", "l2")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a.xml --format page -o .", "also an input"),
        ("a.xml -o a.xml", "also an input"),
        ("a.xml -o a.png", "also an input"),
        ("a.xml --format page -o mets.txt", "is a file"),
        ("a.xml b.xml --format page", "there are 2 pages"),
        ("mets.xml", "neither ALTO nor PAGE"),
        ("empty.xml", "nothing to read"),
    ],
)
def test_rejected_arguments_modify_no_file(run_cli, factory, tmp_path, arguments, expected_message):
    factory.write_page("a.xml"), factory.write_page("b.xml"), factory.write_page("empty.xml", [])
    factory.write_file("mets.xml", "<mets/>"), factory.write_file("mets.txt", "")
    original_content = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output, errors = run_cli("read", *arguments.split())
    assert (status, output) == (1, "") and expected_message in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_content
