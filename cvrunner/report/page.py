"""Renders the report as one HTML file that opens offline."""

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from cvrunner.report.wording import CODE

PIXELS_PER_INCH = 125
MAX_CONCERNS_SHOWN = 3


def html_page(contents: object, template: str = "report") -> bytes:
    """Returns the page of a run's `Contents`, or of what another template shows."""
    page = _template(template).render(report=contents, pixels_per_inch=PIXELS_PER_INCH, max_concerns=MAX_CONCERNS_SHOWN)
    return page.lstrip().encode()


@cache
def _template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("cvrunner.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"prose": _prose, "code": _code, "base64": lambda content: base64.b64encode(content).decode()}
    return templates.get_template(f"{name}.html.jinja")


def _prose(text: str) -> Markup:
    """Sets what stands between backticks as code, and allows no line break before a per cent sign."""
    return _code(text.replace(" %", "\u00a0%"))


def _code(text: str) -> Markup:
    return Markup(CODE.sub(r"<code>\1</code>", str(escape(text))))
