"""A new rule, source, encoder or learner is one definition and one line in a list. Each here runs a whole study."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load, save

import cvrunner
from cvrunner.aggregation.rules import RULES
from cvrunner.aggregation.rules.interface import Aggregator, Traits
from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.backbones.encoders import ENCODERS
from cvrunner.backbones.encoders.interface import Encoder, Loaded
from cvrunner.models.fit import FitResult, Trained
from cvrunner.models import LEARNERS
from cvrunner.models.interface import Learner
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from cvrunner.sources import SOURCES
from cvrunner.sources.interface import Source
from tests.studies import TINY, patients_csv, registered, run_tiny


def assert_predicts_its_test_patients(run, data):
    predicted = cvrunner.predict(run, data, allow_seen=True).patients.query("not seen")
    np.testing.assert_allclose(predicted["probability"], run.patients["probability"], atol=1e-5)


def test_a_rule(cohort, tmp_path):
    rms = Aggregator(
        "rms", Traits("root mean square of the image probabilities"), lambda e, _: e.index.mean(e.p**2) ** 0.5
    )
    with registered(RULES, rms):
        run = cvrunner.fixed_split(cohort, tmp_path, **TINY | {"frozen": True, "methods": ["rms"]})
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
        return Loaded(self.blank("layer", arguments), "layer", arguments, [0.5] * 3, [0.25] * 3)

    def blank(self, architecture, arguments):
        layers = torch.nn.Conv2d(3, arguments["width"], 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
        return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_encoder(cohort, tmp_path, frozen):
    with registered(ENCODERS, OneLayer()):
        run = cvrunner.fixed_split(cohort, tmp_path, **TINY | {"backbones": ["layer:5"], "frozen": frozen})
        assert RunFolder(tmp_path).record().backbones["layer:5"].parameters == 5 * (3 * 3 * 3 + 1)
        assert_predicts_its_test_patients(run, cohort)


class NearestMean(Learner):
    name, description, reads = "nearest_mean", "frozen under a nearest-mean classifier", "features"

    def fit(self, job, items, start, gpu):
        means = [items[job.train.rows[job.train.labels == label]].mean(axis=0) for label in (0, 1)]
        trained = Trained(job.backbone, job.precision, job.target, save({"means": np.array(means)}))
        yield FitResult(self.predict(trained, items, np.arange(len(items)), gpu), trained.weights)

    def predict(self, trained, items, rows, gpu):
        distances = np.linalg.norm(items[rows, None] - load(trained.weights)["means"], axis=2)
        return distances[:, :1] - distances[:, 1:]


def test_a_learner(cohort, tmp_path):
    with registered(LEARNERS, NearestMean()):
        probed = cvrunner.fixed_split(cohort, tmp_path, frozen=True, **TINY).patients
        run = cvrunner.fixed_split(cohort, tmp_path, learner="nearest_mean", **TINY)
        assert (run.patients["probability"] != probed["probability"]).all()
        assert "were frozen under a nearest-mean classifier" in run.report.read_text()
        assert_predicts_its_test_patients(run, cohort)
