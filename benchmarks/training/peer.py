"""Runs the fits in PyTorch Lightning, as an expert would set it up."""

import copy
import logging
import time
import warnings
from functools import partial

import lightning
import timm
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.training.job import BATCH, GPU, Fit, Job, Measured
from benchmarks.training.plain import loaders, one_after_another, validation_scores
from cvrunner.models.device import best_precision

PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


class Classifier(lightning.LightningModule):
    def __init__(self, job: Job, fit: Fit, compiled: bool) -> None:
        super().__init__()
        self.job, self.fit, self.history, self.outputs, self.best = job, fit, [], [], {}
        self.network = timm.create_model(job.backbone, pretrained=job.pretrained, num_classes=1)
        self.network.to(memory_format=torch.channels_last)
        self.stepper = torch.compile(self.network.forward, dynamic=False) if compiled else self.network.forward

    def on_after_batch_transfer(self, batch, _):
        return batch[0].contiguous(memory_format=torch.channels_last), *batch[1:]

    def on_train_epoch_start(self) -> None:
        self.started = time.time()

    def training_step(self, batch, _):
        images, labels, weights = batch
        network = self.stepper if len(images) == BATCH else self.network
        return binary_cross_entropy_with_logits(network(images)[:, 0], labels, weights)

    def on_validation_start(self) -> None:
        self.train_seconds, self.outputs = time.time() - self.started, []

    def validation_step(self, batch, _) -> None:
        self.outputs.append(self.predict_step(batch, _))

    def predict_step(self, batch, _):
        return self.network(batch[0])[:, 0].float()

    def on_validation_epoch_end(self) -> None:
        scores = validation_scores(torch.cat(self.outputs), self.fit)
        self.log("f1", scores["validation_macro_f1"])
        if all(scores["validation_macro_f1"] > earlier["validation_macro_f1"] for earlier in self.history):
            self.best = copy.deepcopy(self.state_dict())
        self.history.append(scores | {"train_seconds": self.train_seconds})

    def configure_optimizers(self):
        recipe = self.job.recipe
        adam = torch.optim.Adam(self.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, "max", factor=0.5, patience=2)
        return {"optimizer": adam, "lr_scheduler": {"scheduler": schedule, "monitor": "f1"}}


def train(compiled: bool, job: Job, fit: Fit, epochs: int) -> list[dict[str, float]]:
    torch.manual_seed(fit.seed)
    module = Classifier(job, fit, compiled)
    training, validation, test = loaders(job, fit, persistent_workers=True, pin_memory=GPU)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    precision = PRECISIONS[best_precision(GPU)]
    trainer = lightning.Trainer(
        devices=1, max_epochs=epochs, precision=precision, benchmark=GPU, num_sanity_val_steps=0, **quiet
    )
    trainer.fit(module, training, validation)
    module.load_state_dict(module.best)
    trainer.predict(module, test)
    return module.history


def run(job: Job, compiled: bool) -> Measured:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    return one_after_another(job, partial(train, compiled))
