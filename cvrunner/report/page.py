"""The report as one HTML file that opens offline."""

import base64
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from cvrunner.report.contents import Contents

PIXELS_AN_INCH = 125
MOST_CONCERNS_SHOWN = 3


def page_of(contents: Contents) -> bytes:
    page = _template().render(report=contents, pixels_an_inch=PIXELS_AN_INCH, most_concerns=MOST_CONCERNS_SHOWN)
    return page.lstrip().encode()


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("cvrunner.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"prose": _prose, "base64": lambda content: base64.b64encode(content).decode()}
    return templates.get_template("report.html.jinja")


def _prose(text: str) -> Markup:
    """With what stands between backticks set as code, and no line break before a per cent sign."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text.replace(" %", "\u00a0%")))))
