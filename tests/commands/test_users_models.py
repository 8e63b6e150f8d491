"""A user's own network, through the whole product."""

import sys

import pytest
import torch
from safetensors.torch import load

import cvrunner
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.runs.folder import RunFolder
from tests.outcomes import CONTINUOUS, OUTCOMES, SMALL, outcome_table, with_bags
from tests.studies import TINY, fit_facts, invoke
from tests.users_models import Deep, Small

BINARY = {"label_column": "dead"}


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    return with_bags(outcome_table(), tmp_path_factory.mktemp("bags")) | SMALL | {"epochs": 2}


def variant(**members):
    return type("Variant", (Deep,), members)


def first_weights(run):
    folder = RunFolder(run.path)
    return load(folder.weights(*folder.record().folds[0].fits[0].values()))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "metric", "least"), [("survival", "c_index", 0.65), ("continuous", "r2", 0.4)])
def test_it_learns_and_is_compared_with_ours(bags, tmp_path, kind, metric, least):
    arms = [{"name": "ours", "learner": "probe"}, {"name": "mine", "learner": Deep, "epochs": 15}]
    run = cvrunner.cross_validate(out=tmp_path, arms=arms, **bags | OUTCOMES[kind] | {"report": True})
    assert run.metrics.query("backbone == 'mine' and metric == @metric")["estimate"].min() > least
    assert "mine" in set(run.comparisons.query("reference_backbone == 'ours'")["backbone"])
    assert "(deep_set, version 1; hidden = 16)" in run.report.read_text()


def test_only_the_same_code_reuses_fits_or_predicts(bags, tmp_path):
    def run(model):
        return cvrunner.fixed_split(out=tmp_path, learner=model, **bags | BINARY)

    def predict(*models):
        return cvrunner.predict(tmp_path, bags["data"], models=models, allow_seen=True, quiet=True).patients

    held_out, fits = run(variant(augment=lambda _, bag: bag + 0.1)).patients, fit_facts(tmp_path)
    run(same := variant(augment=lambda _, bag: bag + 0.1))
    assert fit_facts(tmp_path) == fits
    assert predict(same).query("not seen")["probability"].tolist() == pytest.approx(
        held_out["probability"].tolist(), abs=1e-5
    )
    other = variant(augment=lambda _, bag: bag + 2)
    with pytest.raises(cvrunner.InputError, match="has changed since the run trained it"):
        predict(other)
    with pytest.raises(cvrunner.InputError, match="A run stores no code"):
        predict()
    assert not run(other).patients.equals(held_out)
    assert len(fit_facts(tmp_path)) == 2


@pytest.mark.slow
def test_its_own_loss_and_optimiser_are_the_ones_that_train(bags, tmp_path):
    def loss(self, network, outputs, labels, weights, usual):
        return (network.head.bias - 3).square().sum() / 2

    def optimiser(self, parameters, learning_rate, weight_decay):
        return torch.optim.SGD(parameters, learning_rate / 2)

    # One step of plain descent at a rate of 1 lands on the least of that loss.
    settings = bags | BINARY | {"epochs": 1, "batch_size": 100, "learning_rate": 2, "report": True}
    run = cvrunner.fixed_split(out=tmp_path, learner=variant(loss=loss, optimiser=optimiser), **settings)
    assert first_weights(run)["own.head.bias"].item() == pytest.approx(3)
    assert "own optimiser" in run.report.read_text()


@pytest.mark.slow
def test_a_network_that_the_user_holds_starts_each_fit_untrained(bags, tmp_path):
    network = Deep().build(8, 1)
    before = network.head.weight.clone()
    cvrunner.cross_validate(out=tmp_path, learner=variant(build=lambda *_: network), **bags | CONTINUOUS)
    assert torch.equal(network.head.weight, before)


@pytest.mark.slow
def test_an_interrupted_fit_ends_as_an_unbroken_one(bags, tmp_path, monkeypatch):
    def interrupt(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    model = variant(
        augment=lambda _, bag: bag + torch.randn_like(bag), optimiser=lambda _, p, *rates: torch.optim.RMSprop(p, 0.01)
    )
    settings, save = bags | BINARY | {"learner": model, "epochs": 3}, FitLauncher.save_checkpoint
    unbroken = cvrunner.fixed_split(out=tmp_path / "a", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cvrunner.models.training.WORK_PER_CHECKPOINT", 0)
        patch.setattr(FitLauncher, "save_checkpoint", interrupt)
        cvrunner.fixed_split(out=tmp_path / "b", **settings)
    assert cvrunner.fixed_split(out=tmp_path / "b", **settings).patients.equals(unbroken.patients)
    assert [facts["resumed_at_epoch"] for facts in fit_facts(tmp_path / "b").values()] == [1]


@pytest.mark.slow
def test_installed_models_train_predict_and_explain_from_the_command_line(cohort, bags, tmp_path, monkeypatch):
    (package := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[cvrunner.models]\nsmall = tests.users_models:Small\ndeep_set = tests.users_models:Deep\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(package.parent)])
    of_bags = ["--data", bags["data"], "--features", bags["features"], "--label-column", "dead"]
    for name, flags in (("small", ["--data", cohort, "--image-size", 32]), ("deep_set", of_bags)):
        out = tmp_path / name
        result = invoke("fixed-split", *flags, "--learner", name, "--epochs", 1, "--executor", "inline", "--out", out)
        assert result.exit_code == 0, result.output
        assert invoke("predict", out, *flags[:2], "--allow-seen", "--out", tmp_path / f"{name}.csv").exit_code == 0
        patient = cvrunner.load_run(out).patients["patient"][0]
        assert "Wrote" in invoke("explain", out, "--patient", patient, "--out", tmp_path / "maps").output


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner": torch.nn.Linear}, "A model is a subclass of cvrunner.Model"),
        ({"learner": variant(name="mil")}, "has a learner called 'mil' already"),
        ({"learner": variant(defaults={"epochs": 0})}, "defaults.epochs: Input should be greater"),
        ({"learner": variant(reads="tiles")}, "needs `reads`"),
        ({"learner": variant(defaults={"epoch": 3})}, "has a default for 'epoch'"),
        (
            {"learner": variant(build=lambda _, features, outputs: torch.nn.Linear(features, outputs))},
            r"shape \(1,\), but gave",
        ),
        ({"learner": variant(build=lambda *_: torch.nn.Linear(3, 1))}, "does not run: RuntimeError"),
        ({"learner": Deep, "model_arguments": {"hiden": 3}}, "Did you mean 'hidden'"),
        ({"learner": Deep, "features": None}, "`learner: deep_set` needs --features"),
        ({"learner": Small}, "reads the images itself"),
        (
            {"arms": [{"name": "a", "learner": Deep}, {"name": "b", "learner": variant(version=2)}]},
            "two different models",
        ),
    ],
)
def test_a_faulty_model_is_refused_before_any_training(bags, tmp_path, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        cvrunner.cross_validate(out=tmp_path, **bags | BINARY | settings)
    assert not fit_facts(tmp_path)


@pytest.mark.slow
def test_a_network_of_images_runs_beside_a_backbone(cohort, tmp_path):
    arms = [{"name": "mine", "learner": Small}, {"name": "ours", "backbone": "test_resnet"}]
    run = cvrunner.cross_validate(cohort, tmp_path, quiet=True, **TINY | {"backbones": None, "arms": arms})
    assert "The primary model is a small convolutional network." in run.summary
