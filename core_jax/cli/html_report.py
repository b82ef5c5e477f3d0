"""Renders self-contained HTML reports, which need no other file, network access or JavaScript."""

import base64
import io
from typing import Any

import jinja2
from PIL import Image

from core_jax.io.xml_text import replace_invalid_characters


def render_html_report(package: str, template: str, **context: Any) -> str:
    """Renders a Jinja template with autoescaping.

    Args:
        package: the package whose `templates` directory contains the template.
        template: the template's file name. It extends `base.html`, which declares the blocks, and may use
            the filters `percent`, `count` and `data_uri`.
        **context: the template's variables.

    Returns:
        The HTML document.
    """
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format, "data_uri": encode_data_uri}
    return replace_invalid_characters(environment.get_template(template).render(context))


def encode_data_uri(image: Image.Image, max_width: int = 1600, max_height: int = 1600) -> str:
    """Encodes an L or RGB image as a WebP data URI, downscaled to fit `max_width` and `max_height`."""
    image = image.copy()
    image.thumbnail((max_width, max_height), Image.Resampling.LANCZOS)
    encoded = io.BytesIO()
    image.save(encoded, "WEBP", quality=80)
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
