from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch.utils._python_dispatch import TorchDispatchMode

from cvrunner.core.errors import TaskError
from cvrunner.inputs.images.dataset import ImageDataset
from cvrunner.models import training
from cvrunner.models.device import accelerated
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import LabelledRows
from cvrunner.models.training import Trainer
from tests.models.fits import fine_tune, small_fit


def test_loss_weights_balance_patients_and_classes():
    patients, labels = np.array([0, 0, 0, 1, 2, 2]), np.array([0, 0, 0, 0, 1, 1])
    assert LabelledRows.of(np.arange(6), patients, labels).weights == pytest.approx([0.5, 0.5, 0.5, 1.5, 1.5, 1.5])


def test_a_fit_learns_and_keeps_its_best_epoch(tmp_path):
    fit, data = small_fit(tmp_path, epochs=8)
    *_, result = fine_tune(fit, data, gpu=False)
    logits, best = result.logits[fit.validation.rows, 0], result.history[result.facts["kept_epoch"] - 1]
    assert roc_auc_score(fit.validation.labels, logits) == 1
    assert f1_score(fit.validation.labels, logits >= 0, average="macro") == max(
        epoch["validation_macro_f1"] for epoch in result.history
    )
    loss = torch.nn.functional.binary_cross_entropy_with_logits(
        torch.tensor(logits), torch.tensor(fit.validation.labels).float()
    )
    assert best["validation_loss"] == pytest.approx(loss.item(), rel=1e-5)
    trained = fit.fitted(result.weights)
    again = FineTune().predict(trained, data, np.arange(len(data)), False)
    np.testing.assert_array_equal(again, result.logits)


@pytest.mark.parametrize(
    "architecture",
    ["swin_small_patch4_window7_224.ms_in1k", "resnet50.a1_in1k", "efficientnet_b0.ra_in1k", "densenet121.ra_in1k"],
)
@pytest.mark.slow
def test_the_studys_architectures_train(tmp_path, architecture):
    fit, data = small_fit(tmp_path, architecture, size=64, count=8, learning_rate=1e-4)
    with accelerated(False, "fp32") as accelerator:
        trainer = Trainer(FineTune(), data, fit, accelerator)
        first_layer = next(trainer.network.parameters())
        before = first_layer.clone()
        trainer.run_epoch()
        trainer.run_epoch()
    assert not torch.equal(before, first_layer)
    assert np.isfinite(trainer.history[-1]["validation_loss"])


def test_precision_does_not_leak_from_one_fit_to_the_next(tmp_path):
    fit, data = small_fit(tmp_path, count=12, epochs=1)
    first, mixed, last = (
        list(fine_tune(replace(fit, precision=precision), data, False))[-1].logits
        for precision in ("fp32", "bf16", "fp32")
    )
    np.testing.assert_array_equal(first, last)
    assert 0 < np.abs(first - mixed).max() < 0.5


def test_a_resumed_fit_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "WORK_PER_CHECKPOINT", 0)
    # Stochastic depth draws random numbers, and this patience changes the rate on the way.
    fit, data = small_fit(tmp_path, epochs=6, plateau_patience=0, stop_patience=3)
    data = ImageDataset(data.pixels, replace(data.backbone, arguments={"drop_path_rate": 0.3}), data.spec.weights)
    *epochs, unbroken = fine_tune(fit, data, False)
    assert len({epoch["learning_rate"] for epoch in unbroken.history}) > 1
    assert epochs[-1].checkpoint is None  # the result is on its way
    for epoch in epochs[:-1]:
        *_, resumed = fine_tune(replace(fit, checkpoint=epoch.checkpoint), data, False)
        assert resumed.facts["resumed_at_epoch"] == epoch.epoch
        assert resumed.weights == unbroken.weights
        assert [row["train_loss"] for row in resumed.history] == [row["train_loss"] for row in unbroken.history]


def test_a_non_finite_loss_fails_the_fit(tmp_path):
    with pytest.raises(TaskError, match="training loss of epoch 1 is not finite"):
        list(fine_tune(*small_fit(tmp_path, learning_rate=1e30), False))


def test_a_last_batch_of_one_image_still_trains(tmp_path):
    fit, data = small_fit(tmp_path, count=12, epochs=1)
    assert len(fit.train.rows) % fit.recipe.batch_size == 1
    assert np.isfinite(list(fine_tune(fit, data, False))[-1].logits).all()


def test_no_step_reads_a_value_back_from_the_device(tmp_path):
    operations = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.add(operation.__name__.split(".")[0])
            return operation(*args, **kwargs or {})

    with accelerated(False, "fp32") as accelerator:
        trainer = Trainer(FineTune(), *reversed(small_fit(tmp_path)), accelerator)
        with Record():
            trainer.steps(1)
    assert "convolution_backward" in operations
    assert not operations & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero"}
