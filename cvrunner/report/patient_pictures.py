"""Removes patients' pictures from a run folder."""

import re
from pathlib import Path

from cvrunner.report.build import PAGE
from cvrunner.report.figures import OF_PICTURES
from cvrunner.report.figures.style import figure_names
from cvrunner.runs.folder import RunFolder

PICTURE_FIGURE = re.compile(
    rb'<figure id="figure-(?:%s)"(?:(?!</figure>).)*?<img .*?</figure>' % "|".join(OF_PICTURES).encode(), re.DOTALL
)


def remove_patient_pictures(folder: RunFolder) -> list[Path]:
    """Removes them from `examples/` and from every report. Returns the files that are not cvrunner's to change."""
    folder.examples.clear()
    left = []
    for report in folder.reports():
        drawn = figure_names(*(f"figures/{name}" for name in OF_PICTURES))
        report.remove(*drawn)
        left += [report.path(name) for name in drawn if report.exists(name)]
        page, found = PICTURE_FIGURE.subn(b"", report.read(PAGE) or b"")
        if found and report.owned([PAGE]):
            report.write(PAGE, page)
        elif found:
            left.append(report.path(PAGE))
    return left
