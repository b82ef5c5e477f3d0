"""Rotation, measurement units, and lines with unusual geometry."""

import pytest
from PIL import Image

from ngi_jax.pages.discovery import PageFinder
from ngi_jax.pages.document import Document


def write_rotated_page(factory, tmp_path, rotation):
    """Writes a 300 x 300 page with one asymmetric line, and returns the line's (left, top, right, bottom)."""
    page, mask = Image.new("L", (300, 300), 200), Image.new("1", (300, 300))
    page.paste(factory.render_bars(2))
    mask.paste(1, (20, 20, 280, 60))
    page.rotate(rotation).save(tmp_path / "a.png")
    return mask.rotate(rotation).getbbox()


def assert_upright(path):
    crop = PageFinder().open_page(path).crop_line(0)
    assert crop.size == (260, 40)
    assert crop.point(lambda value: 255 * (value < 100)).getbbox() == pytest.approx((20, 8, 59, 31), abs=1)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90, 270])
@pytest.mark.parametrize("element", ["TextBlock", "Page"])
def test_alto_rotation_is_applied_and_converted(run_cli, factory, tmp_path, rotation, element):
    left, top, right, bottom = write_rotated_page(factory, tmp_path, rotation)
    line = f'<TextLine HPOS="{left}" VPOS="{top}" WIDTH="{right - left}" HEIGHT="{bottom - top}"/>'
    path = factory.write_alto("a.xml", [line], size='WIDTH="300" HEIGHT="300"')
    path.write_text(path.read_text().replace(f"<{element} ", f'<{element} ROTATION="{rotation}" '))
    assert_upright(path)
    assert run_cli("read", path, "--format", "page", "-o", "b.xml")[0] == 0
    assert_upright(tmp_path / "b.xml")


@pytest.mark.parametrize(
    ("rotation", "page_attributes", "region_attributes", "baseline"),
    [
        (90, 'orientation="90"', "", ""),
        (-90, 'orientation="90"', 'orientation="-90"', ""),
        (180, "", 'orientation="90" readingOrientation="90"', ""),
        (180, "", 'orientation="180"', '<Baseline points="20,250 280,250"/>'),
        (180, "", 'orientation="0"', '<Baseline points="280,250 20,250"/>'),
    ],
)
def test_page_orientation_is_applied(
    factory, tmp_path, rotation, page_attributes, region_attributes, baseline
):
    left, top, right, bottom = write_rotated_page(factory, tmp_path, rotation)
    coords = f'<Coords points="{left},{top} {right},{top} {right},{bottom} {left},{bottom}"/>'
    region = f"<TextRegion {region_attributes}><TextLine>{coords}{baseline}</TextLine></TextRegion>"
    assert_upright(factory.write_file("a.xml", f"<PcGts><Page {page_attributes}>{region}</Page></PcGts>"))


@pytest.mark.parametrize(
    ("namespace", "expected"),
    [
        ("", 254),
        ("http://schema.ccs-gmbh.com/ALTO", 254),
        ("http://www.loc.gov/standards/alto/ns-v2#", 254),
        ("http://www.loc.gov/standards/alto/ns-v4#", None),
    ],
)
def test_default_unit_depends_on_the_alto_version(namespace, expected):
    content = f'<alto xmlns="{namespace}"><Layout><Page/></Layout></alto>'
    assert Document.parse(content.encode()).layout.units_per_inch == expected


def test_default_unit_without_page_size_or_dpi_is_rejected(run_cli, factory):
    factory.write_image("a.png")
    status, _, errors = run_cli("read", factory.write_alto("a.xml", unit="", size="", version=2))
    assert status == 1 and "set MeasurementUnit to pixel" in errors


def test_page_2010_points_are_read_and_written_in_that_schema(run_cli, factory):
    points = "".join(f'<Point x="{x}" y="{y}"/>' for x, y in ((20, 20), (280, 20), (280, 60), (20, 60)))
    factory.write_image("a.png")
    path = factory.write_page("a.xml", [f"<TextLine><Coords>{points}</Coords></TextLine>"], version=2010)
    status, output, _ = run_cli("read", path, "--format", "page")
    assert status == 0 and "<TextEquiv><PlainText>un</PlainText><Unicode>un</Unicode></TextEquiv>" in output


def test_polygon_is_derived_from_word_boxes_or_replaced_if_collapsed(run_cli, factory):
    lines = [
        factory.build_page_line(1, '<Word><Coords points="20,20 280,20 280,60"/></Word>', "", baseline=False),
        factory.build_page_line(2, coords="20,99 280,99 280,101 20,101"),
        factory.build_page_line(3),
    ]
    factory.write_image("a.png")
    assert run_cli("read", factory.write_page("a.xml", lines)) == (0, factory.expected_output, "")
