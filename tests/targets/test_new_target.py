"""A new kind of target, with a metric of its own, is one definition and one line in TARGETS."""

from dataclasses import dataclass

import numpy as np
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.targets import TARGETS
from cvrunner.targets.metrics import MeanMetric
from cvrunner.targets.multiclass import Multiclass
from tests.studies import TINY, read_table

SEASONS = ["winter", "spring", "summer", "autumn"]


class CircularDistance(MeanMetric):
    name, title, long_title = "circular_distance", "Circular distance", "circular distance"
    meaning = "The mean number of steps around the circle between a {noun}'s predicted class and its true one."
    lower_is_better = scores_decisions = True

    def __init__(self, target):
        super().__init__(target)
        self.bounds = (0, len(target.classes) // 2)

    def terms(self, labels, probabilities):
        steps = np.abs(self.target.decisions(probabilities) - labels)
        return np.minimum(steps, len(self.target.classes) - steps).astype(float)


@dataclass(frozen=True)
class Circular(Multiclass):
    """Its classes lie on a circle, so the last is next to the first."""

    kind = "circular"
    is_ordered = True
    paired_metrics = (*Multiclass.paired_metrics, "circular_distance")

    def own_metrics(self):
        return [CircularDistance(self)]


@pytest.fixture
def circular():
    TARGETS.append(Circular)
    yield
    TARGETS.remove(Circular)


def test_a_target(circular, tmp_path):
    write_synthetic_cohort(tmp_path / "data", patients=24, images_each=1, size=(60, 40))
    images = read_cohort(tmp_path / "data").images
    table = images[["patient"]].assign(image=[str(tmp_path / "data" / name) for name in images["image"]])
    table["label"] = np.array(SEASONS)[table["patient"].factorize()[0] % 4]
    settings = {"outcome": "circular", "classes": SEASONS, "primary_metric": "circular_distance", "report": True}
    run = cvrunner.cross_validate(table, tmp_path / "run", **TINY | settings | {"frozen": True, "refits": True})

    apart = {("winter", "summer"), ("spring", "autumn")}
    patients = read_table(run.report.parent / "patients.csv")
    distances = [
        0 if a == b else 1 + bool({(a, b), (b, a)} & apart) for a, b in patients[["label", "predicted"]].values
    ]
    by_hand = patients.assign(distance=distances).groupby("method")["distance"].mean()
    assert set(distances) == {0, 1, 2}

    metrics = read_table(run.report.parent / "metrics.csv").query("metric == 'circular_distance'").set_index("method")
    assert metrics["estimate"].to_dict() == pytest.approx(by_hand.to_dict(), abs=1e-5)
    assert metrics.eval("0 <= low < estimate < high <= 2").all()

    ((_, judged),) = read_table(run.report.parent / "comparisons.csv").dropna(subset="verdict").iterrows()
    assert (judged["metric"], judged["test"]) == ("circular_distance", "group jackknife")
    assert judged["difference"] == pytest.approx(by_hand["platt"] - by_hand["mean"], abs=1e-5)

    page = run.report.read_text()
    assert "The primary metric was the circular distance." in page
    assert "Paired differences: Circular distance" in page

    compared = cvrunner.compare(tmp_path / "run", reference="mean", primary_metric="circular_distance")
    assert compared.comparisons.query("verdict != ''")["difference"].tolist() == pytest.approx(
        [judged["difference"]], abs=1e-5
    )
