"""A kind of target that the report has never heard of gets a whole report."""

from dataclasses import dataclass

import numpy as np
import pytest

from cvrunner.report import figures
from cvrunner.report.build import write_report
from cvrunner.report.figures.style import Drawing
from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.targets import TARGETS
from cvrunner.targets.metrics import MeanMetric
from cvrunner.targets.multiclass import Multiclass
from tests.report.synthetic_runs import synthetic_run, with_everything


class TriageCost(MeanMetric):
    name, title, long_title = "cost", "Cost", "triage cost"
    meaning = "A missed urgent {noun} costs 5."
    lower_is_better = scores_decisions = True
    bounds = (0, 5)

    def terms(self, labels, probabilities):
        return (self.target.decisions(probabilities) != labels) * np.where(labels == 2, 5.0, 1.0)


@dataclass(frozen=True)
class Triage(Multiclass):
    kind = "triage"
    paired_metrics = ("cost", *Multiclass.paired_metrics)
    headline_metrics = ("cost",)
    subgroup_metrics = (*Multiclass.subgroup_metrics, "cost")

    def own_metrics(self):
        return [TriageCost(self)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    TARGETS.append(Triage)
    try:
        target, path = Triage(("home", "ward", "urgent")), tmp_path_factory.mktemp("triage")
        folder = synthetic_run(path, 30, repeats=1, magnifications=2, target=target, methods=["mean"])
        yield analyse_run(with_everything(read_run(folder)))
    finally:
        TARGETS.remove(Triage)


def test_its_metric_leads_the_summary_and_has_its_tables(results, tmp_path):
    write_report(results, RunFolder(tmp_path).report, draw=False)
    rows = results.patients.query("backbone == @results.primary_model[0]")
    cost = np.mean((rows["predicted"] != rows["label"]) * np.where(rows["label"] == "urgent", 5, 1))
    page = (tmp_path / "report/report.html").read_text()
    for text in (f'"value">{cost:.3f}<', "A missed urgent patient costs 5.", "Comparisons of the triage cost"):
        assert text in page
    assert "below 0 favours the first" in page
    for name in ("comparisons_cost", "models", "decisions", "subgroups", "sites", "learning_curve"):
        assert "Cost" in (tmp_path / f"report/latex/{name}.tex").read_text()


def test_it_has_every_figure_with_room_for_its_metric(results):
    drawings = {name: draw(results) for name, (_, draw) in figures.available(results).items()}
    lacking = [name for name, drawing in drawings.items() if not isinstance(drawing, Drawing)]
    assert lacking == ["kaplan_meier", "predicted_observed", "bland_altman", "attention"]
    panel = drawings["sites"].figure.axes[-1]
    assert panel.get_xlabel() == "Cost"
    assert panel.get_xlim()[1] >= results.clinical.sites.query("scope == 'site' and metric == 'cost'").iloc[0]["high"]
