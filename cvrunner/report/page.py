"""The report as one HTML file that opens offline."""

import base64

from jinja2 import Environment, PackageLoader, StrictUndefined

from cvrunner.report.contents import Contents

PIXELS_AN_INCH = 125
MOST_CONCERNS_SHOWN = 3


def page_of(contents: Contents) -> bytes:
    templates = Environment(
        loader=PackageLoader("cvrunner.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = templates.get_template("report.html.jinja")
    page = template.render(report=contents, pixels_an_inch=PIXELS_AN_INCH, most_concerns=MOST_CONCERNS_SHOWN)
    return page.lstrip().encode()
