"""Shows the first screen of a report in a notebook, as plain HTML that takes the notebook's own style."""

from collections.abc import Sequence

from jinja2 import Environment, StrictUndefined

from cvrunner.core.phrases import printable
from cvrunner.report.summary import Summary

FIRST_SCREEN = """\
<h3>{{ summary.title }}</h3>
<p>{{ summary.task | join(" ") }}</p>
{% for caveat in summary.caveats %}<p><em>{{ caveat }}</em></p>{% endfor %}
{% if summary.metrics %}
<p>{{ summary.scored }}:</p>
<table>
<tr><th></th><th>Estimate</th><th>95 % CI</th><th></th></tr>
{% for metric in summary.metrics %}
<tr title="{{ metric.meaning }}"><th>{{ metric.title }}</th><td>{{ metric.printed(metric.estimate) }}</td>
<td>{{ metric.interval }}</td><td>{{ metric.no_skill_text }}</td></tr>
{% endfor %}
</table>
{% endif %}
<h4>{{ summary.verdicts.heading }}</h4>
{% for verdict in summary.verdicts.declared %}
<p><strong>{{ verdict.pair }}: {{ verdict.word }}.</strong> {{ verdict.evidence }}</p>
{% endfor %}
{% for remark in summary.verdicts.remarks %}<p>{{ remark }}</p>{% endfor %}
{% if summary.verdicts.how_to_declare %}<pre>{{ summary.verdicts.how_to_declare | join("\\n") }}</pre>{% endif %}
{% if warnings %}
<h4>What to be careful of</h4>
<ul>{% for warning in warnings %}<li>{{ warning }}</li>{% endfor %}</ul>
{% endif %}
"""


def first_screen(summary: Summary, warnings: Sequence[str]) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(FIRST_SCREEN)
    return printable(template.render(summary=summary, warnings=warnings))
