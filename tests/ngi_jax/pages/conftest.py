"""Synthetic pages whose lines are rows of bars, and a fake recognizer that counts the bars."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from ngi_jax.cli import main
from ngi_jax.prediction import Reading

TEXTS = ["", "un", "deux mots", 'a <b> & "c"', "Marlin"]  # indexed by bar count
ALTO_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<!-- preserved -->
<alto xmlns="http://www.loc.gov/standards/alto/ns-v{version}#">
  <Description>
    <MeasurementUnit>{unit}</MeasurementUnit>
    <sourceImageInformation><fileName>{image}</fileName></sourceImageInformation>
  </Description>
  <Tags><OtherTag ID="T1" LABEL="Main"/></Tags>
  <Layout><Page ID="p" PHYSICAL_IMG_NR="1" {size}><PrintSpace>
    <TextBlock ID="r" TAGREFS="T1">{lines}</TextBlock>
  </PrintSpace></Page></Layout>
</alto>"""
PAGE_TEMPLATE = """<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<!-- preserved -->
<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/{version}-07-15">
  <Metadata>
    <Creator>x</Creator><Created>2024-01-18T17:35:47</Created><LastChange>2024-01-18T17:35:47</LastChange>
  </Metadata>
  <Page imageFilename="{image}" imageWidth="300" imageHeight="200">
    <TextRegion id="r" custom="structure {{type:Main;}}">
      <Coords points="0,0 300,0 300,200"/><UserDefined><UserAttribute/></UserDefined>{lines}
    </TextRegion>
  </Page>
</PcGts>"""


def render_bars(*bar_counts):
    """Renders a 300 x 200 page. Line n (1-based) spans y = 50n - 30 to 50n + 10."""
    canvas = ImageDraw.Draw(image := Image.new("L", (300, 200), 200))
    for n, bar_count in enumerate(bar_counts, 1):
        for bar_index in range(bar_count):
            canvas.rectangle((40 + 30 * bar_index, 50 * n - 22, 48 + 30 * bar_index, 50 * n), 20)
    return image


def predict_from_bars(index, image, lm, n_best):
    """Predicts `TEXTS[bar_count]`. A word list that contains "Martin" corrects "Marlin" to "Martin"."""
    has_foreground = (image < 100).any(axis=0)
    text = TEXTS[np.count_nonzero(has_foreground[1:] & ~has_foreground[:-1])]
    if lm not in (None, "none") and "Martin" in Path(lm).read_text("utf-8"):
        text = text.replace("Marlin", "Martin")
    return Reading(text, 0.75, ((text, 0.75), (f"{text}s", 0.125)) if n_best > 1 else ())


@pytest.fixture
def run_cli(shell, install_fake_recognizer):
    install_fake_recognizer(predict_from_bars, alphabet="".join(TEXTS) + "Martin")
    return partial(shell, main)


@pytest.fixture
def factory(tmp_path):
    """Writes files under `tmp_path`. By default, a layout has three lines with the text `old N`."""

    def write_file(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_image(name, *bar_counts):
        render_bars(*bar_counts or (1, 2, 3)).save(path := write_file(name, ""))
        return path

    def build_alto_line(n, inner_xml=None, scale=1):
        left, top, width, height = (round(scale * value) for value in (20, 50 * n - 30, 260, 40))
        inner_xml = f'<String ID="s{n}" CONTENT="old {n}"/>' if inner_xml is None else inner_xml
        box = f'HPOS="{left}" VPOS="{top}" WIDTH="{width}" HEIGHT="{height}"'
        return f'<TextLine ID="l{n}" {box}>{inner_xml}</TextLine>'

    def build_page_line(n, inner_xml=None, coords=None, baseline=True, attributes=""):
        top, bottom = 50 * n - 30, 50 * n + 10
        coords = f"20,{top} 280,{top} 280,{bottom} 20,{bottom}" if coords is None else coords
        shapes = f'<Coords points="{coords}"/>' + f'<Baseline points="20,{50 * n} 280,{50 * n}"/>' * baseline
        inner_xml = f"<TextEquiv><Unicode>old {n}</Unicode></TextEquiv>" if inner_xml is None else inner_xml
        return f'<TextLine id="l{n}" {attributes}>{shapes}{inner_xml}</TextLine>'

    def write_alto(name, lines=None, image="a.png", unit="pixel", size='WIDTH="300" HEIGHT="200"', version=4):
        lines = "".join(map(build_alto_line, (1, 2, 3)) if lines is None else lines)
        return write_file(
            name, ALTO_TEMPLATE.format(lines=lines, image=image, unit=unit, size=size, version=version)
        )

    def write_page(name, lines=None, image="a.png", version=2019):
        lines = "".join(map(build_page_line, (1, 2, 3)) if lines is None else lines)
        return write_file(name, PAGE_TEMPLATE.format(lines=lines, image=image, version=version))

    return SimpleNamespace(
        write_file=write_file,
        write_image=write_image,
        render_bars=render_bars,
        write_alto=write_alto,
        write_page=write_page,
        build_alto_line=build_alto_line,
        build_page_line=build_page_line,
        expected_texts=TEXTS[1:4],
        expected_output="".join(f"{text}\n" for text in TEXTS[1:4]),
    )
