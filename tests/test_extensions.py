"""A new target, input, model, rule, source or encoder is one definition and one line in a list.

Each here runs a whole study.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load, save

import cvrunner
from cvrunner.aggregation.rules import RULES
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.backbones.encoders import ENCODERS
from cvrunner.backbones.encoders.interface import Encoder, LoadedNetwork
from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.core.fingerprint import fingerprint
from cvrunner.inputs import INPUTS
from cvrunner.inputs.interface import Input, InputText, Manifest, vectors_name
from cvrunner.models import LEARNERS
from cvrunner.models.dataset import InputSpec
from cvrunner.models.fit import FitResult
from cvrunner.models.interface import Learner, Model, ModelSettings
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.sources import SOURCES
from cvrunner.sources.interface import Source
from cvrunner.targets import TARGETS
from cvrunner.targets.metrics import MeanMetric
from cvrunner.targets.multiclass import Multiclass
from tests.bags import planted_bags, write_cohort
from tests.studies import TINY, invoke, patients_csv, read_table, registered, run_tiny

pytestmark = pytest.mark.slow

REPORT = {"report": True}
SMALL = {"executor": "inline", "methods": ["mean"], "figures": False, "quiet": True}


def assert_predicts_its_test_patients(run, data):
    predicted = cvrunner.predict(run, data, allow_seen=True).patients.query("not seen")
    np.testing.assert_allclose(predicted["probability"], run.patients["probability"], atol=1e-5)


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


def test_a_rule(cohort, tmp_path):
    rms = Aggregator(
        "rms", Traits("root mean square of the image probabilities"), lambda e, _: e.index.mean(e.p**2) ** 0.5
    )
    with registered(RULES, rms):
        run = cvrunner.fixed_split(cohort, tmp_path, **TINY | REPORT | {"frozen": True, "methods": ["rms"]})
        assert_predicts_its_test_patients(run, cohort)
    images = (
        read_run(RunFolder(tmp_path)).image_predictions.query("role == 'test'").join(run.images["patient"], on="image")
    )
    by_hand = np.sqrt((images["probability"] ** 2).groupby(images["patient"]).mean())
    # The run opens in a program that lacks the rule.
    np.testing.assert_allclose(cvrunner.load_run(tmp_path).patients.query("method == 'rms'")["probability"], by_hand)
    assert "root mean square of the image probabilities" in run.report.read_text()


class Arrays(Source):
    name, suffixes = "NumPy", (".npy",)

    def picture(self, path):
        return Image.fromarray(np.load(path))


def test_a_source(cohort, original, tmp_path):
    with registered(SOURCES, Arrays()):
        (tmp_path / "data").mkdir()
        for path in cohort.glob("*.png"):
            np.save(tmp_path / "data" / path.stem, Image.open(path))
        run_tiny(tmp_path / "data", tmp_path / "run")
        assert patients_csv(tmp_path / "run") == patients_csv(original)


class OneLayer(Encoder):
    name = "one-layer"

    def choose(self, text):
        return BackboneChoice(self.name, text, text) if text.startswith("layer:") else None

    def load(self, choice, image_size, pretrained):
        arguments = {"width": int(choice.model.removeprefix("layer:"))}
        return LoadedNetwork(self.build_untrained("layer", arguments), "layer", arguments, [0.5] * 3, [0.25] * 3)

    def build_untrained(self, architecture, arguments):
        layers = torch.nn.Conv2d(3, arguments["width"], 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
        return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_encoder(cohort, tmp_path, frozen):
    with registered(ENCODERS, OneLayer()):
        run = cvrunner.fixed_split(cohort, tmp_path, **TINY | {"backbones": ["layer:5"], "frozen": frozen})
        assert RunFolder(tmp_path).record().backbones["layer:5"].parameters == 5 * (3 * 3 * 3 + 1)
        assert_predicts_its_test_patients(run, cohort)


class NearestMean(Learner):
    name, form, noun, description = "nearest_mean", "vectors", "a nearest-mean classifier", "frozen"

    def fit(self, job, data, gpu):
        means = [data.values[job.train.rows[job.train.labels == label]].mean(axis=0) for label in (0, 1)]
        weights = save({"means": np.array(means)})
        yield FitResult(self.predict(job.fitted(weights), data, np.arange(len(data)), gpu), weights)

    def predict(self, fitted, data, rows, gpu):
        distances = np.linalg.norm(data.values[rows, None] - load(fitted.weights)["means"], axis=2)
        return distances[:, :1] - distances[:, 1:]

    def describe(self, training, settings, wording):
        return [f"Each {wording.row} went to the class with the nearer mean."]


def test_a_learner(cohort, tmp_path):
    with registered(LEARNERS, NearestMean()):
        probed = cvrunner.fixed_split(cohort, tmp_path, frozen=True, **TINY).patients
        run = cvrunner.fixed_split(cohort, tmp_path, learner="nearest_mean", **TINY | REPORT)
        assert (run.patients["probability"] != probed["probability"]).all()
        assert "Each image went to the class with the nearer mean." in run.report.read_text()
        assert_predicts_its_test_patients(run, cohort)


class MaxPooling(Model):
    name, form, noun, description = "max_pooling", "bags", "a max-pooling network", "pooled by their maximum"

    class Settings(ModelSettings):
        hidden: int = 8

    class Network(torch.nn.Sequential):
        def forward(self, instances, mask):
            return torch.where(mask[..., None], super().forward(instances.float()), -torch.inf).amax(dim=1)

    def build(self, spec, width, settings):
        layers = (
            torch.nn.Linear(spec.features, settings.hidden),
            torch.nn.ReLU(),
            torch.nn.Linear(settings.hidden, width),
        )
        return self.Network(*layers)

    def describe_network(self, settings):
        return f"A bag took the logit of its highest instance, from {settings.hidden} hidden units."


def test_a_model(tmp_path):
    labels = np.arange(60) % 2
    reading = write_cohort(tmp_path, labels, planted_bags(labels, sizes=(5, 20), share=0.4))
    settings = {
        "learner": "max_pooling",
        "model_arguments": {"hidden": 12},
        "schedule": "cosine",
        "learning_rate": 0.02,
        "batch_size": 8,
    }
    with registered(LEARNERS, MaxPooling()):
        run = cvrunner.fixed_split(out=tmp_path / "run", features=tmp_path / "uni", **SMALL | reading | settings)
        assert_predicts_its_test_patients(run, reading["data"])
    assert run.metrics.query("metric == 'auroc'")["estimate"].min() > 0.9
    assert load(next(run.path.glob("fits/*/weights.safetensors")).read_bytes())["0.weight"].shape == (12, 16)
    # The run is reported by a program that lacks the model.
    assert invoke("report", run.path).exit_code == 0
    assert "highest instance, from 12 hidden units. Training used Adam" in run.report.read_text()


class FeatureTable(Input):
    """One CSV file has a row of features for each of the cohort's rows."""

    name, form, noun = "table", "vectors", "lesion"

    @classmethod
    def claims(cls, settings, backbone):
        return bool(settings.features) and settings.features.suffix == ".csv"

    def index(self, workspace):
        self.values = pd.read_csv(self.settings.features, index_col=0).loc[workspace.cohort.images["image"]].to_numpy()
        return Manifest([fingerprint(row.tolist()) for row in self.values], [False] * len(self.values))

    @property
    def spec(self):
        return InputSpec(self.values.shape[1])

    def share(self, workspace, precision):
        return workspace.share_vectors(vectors_name(self.values.tolist()), lambda: self.values)

    def describe(self, learner, precision):
        return InputText(f"{learner.noun} on radiomic features", "took a table of radiomic features")


class Linear(Model):
    name, form, noun, description = "linear", "vectors", "a linear layer", "linear"

    def build(self, spec, width, settings):
        return torch.nn.Linear(spec.features, width)

    def describe_network(self, settings):
        return "It was one linear layer."


@pytest.mark.parametrize("learner", [{}, {"learner": "linear", "learning_rate": 0.05, "schedule": "cosine"}])
def test_an_input(tmp_path, learner):
    names, labels = [f"lesion-{number}" for number in range(40)], np.arange(40) % 2
    features = np.random.default_rng(0).normal(size=(40, 5)) + 2 * labels[:, None]
    features[2] = features[0]
    pd.DataFrame(features, names).to_csv(tmp_path / "radiomics.csv")
    cohort = pd.DataFrame({"image": names, "patient": [f"p{number}" for number in range(40)], "label": labels})
    with registered(INPUTS, FeatureTable, first=True), registered(LEARNERS, Linear()):
        run = cvrunner.fixed_split(cohort, tmp_path / "run", features=tmp_path / "radiomics.csv", **SMALL | learner)
        assert_predicts_its_test_patients(run, cohort)
    assert run.metrics.query("metric == 'auroc'")["estimate"].min() > 0.9
    assert run.images.set_index("patient")["group"][["p0", "p2"]].tolist() == ["p0+p2"] * 2
    for text in ("took a table of radiomic features", "40 lesions", "2 identical lesions"):
        assert text in run.report.read_text()
