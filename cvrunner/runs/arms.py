"""Turns an arm into its entry in run.json, and back."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cvrunner.config.training import Training
from cvrunner.config.users_model import Model, installed_models
from cvrunner.core import buckets
from cvrunner.core.code_fingerprint import PYTHON
from cvrunner.core.errors import InputError
from cvrunner.core.store import Store
from cvrunner.inputs import input_named
from cvrunner.models import learner_named
from cvrunner.models.interface import Learner, Wording
from cvrunner.plan.arms import Arm, make_arm
from cvrunner.runs.record import ArmRecord, ArmText, RunRecord
from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    from cvrunner.runs.trained import TrainedModel


def record_arm(arm: Arm, columns: list[str], target: Target, unit_noun: str, run_precision: str) -> ArmRecord:
    """The learner and the input describe themselves, so that the report says what really ran."""
    of_input = arm.input.describe(arm.learner, arm.settings.precision_under(run_precision))
    words, row = target.words, arm.input.noun
    weighting = words.weighting.format(noun=unit_noun)
    wording = Wording(
        row, target.loss_name, weighting, words.regression, words.validation_score, target.predicts_classes
    )
    if arm.is_joint:
        loss = (
            f"the mean of the losses of all targets, each of which had a head of its own. This one's was {wording.loss}"
        )
        weighting += ". A blank label was masked"
        wording = Wording(row, loss, weighting, words.regression, "loss", has_classes=False)
    training = arm.learner.describe(arm.settings, arm.model_settings, wording)
    if (parts := arm.recipe.gradient_accumulation) > 1:
        gpus = f" on {arm.ranks} GPUs" if arm.ranks > 1 else ""
        training.append(f"Each batch was computed in {parts} parts{gpus}, and any batch normalisation within a part.")
    text = ArmText(
        **vars(replace(of_input, training=[*training, *of_input.training])),
        noun=arm.input.noun,
        definition=arm.input.definition,
        advice=arm.learner.advice,
    )
    settings = Training(**{key: getattr(arm.settings, key) for key in Training.model_fields})
    return ArmRecord(
        learner=arm.learner.name,
        description=arm.learner.description,
        columns=columns,
        input=arm.input.name,
        reads_image_files=arm.input.reads_image_files,
        provenance=arm.input.provenance(),
        epochs=arm.epochs,
        settings=settings.with_absolute_paths(),
        text=text,
        code=arm.learner.code,
    )


def restore_arm(
    record: RunRecord,
    name: str,
    backbones: Path,
    features: Path | None = None,
    trusted: bool = False,
    models: Sequence[Model] = (),
) -> Arm:
    """Returns a trained arm of a run, which keeps its frozen `backbones` in that folder.

    `features` is where those have moved, or where new ones are. Only a `trusted` backbone may run code
    from a model hub. `models` are the user's own.
    """
    stored, settings = record.arms[name], record.settings_of(name)
    assert stored.input
    settings = settings.model_copy(update={"features": features or record.locate(settings.features)})
    arm = make_arm(input_named(stored.input), _stored_learner(stored, models), name, settings, None)
    backbone = record.backbones.get(name)
    arm.input.restore(stored.provenance, backbone.trusted() if backbone and trusted else backbone, backbones)
    return arm


def _stored_learner(stored: ArmRecord, models: Sequence[Model]) -> Learner:
    name = stored.learner
    if stored.code and name not in (*(model.name for model in models), *installed_models()):
        raise InputError(
            f"A run stores no code, and this one has a user's model: {name}. Pass it to `cvrunner.predict` as "
            "`models=[...]`, or install its package."
        )
    learner = learner_named(name, models)
    # Another version of Python compiles the same code otherwise.
    if stored.code.startswith(f"{PYTHON}-") and stored.code != learner.code:
        raise InputError(f"The model {name} has changed since the run trained it. Restore it, or repeat the command.")
    return learner


def trained_arm(
    model: "TrainedModel", name: str, scratch: Store, features: Path | None, trusted: bool, models: Sequence[Model] = ()
) -> Arm:
    """Returns a model's arm, ready to score rows. Any frozen backbone may be copied into `scratch`."""
    arm = restore_arm(model.record, name, model.backbones(scratch), features, trusted, models)
    if arm.input.frozen_weights and arm.input.backbone:
        model.provide_backbone(arm.input.backbone.digest, scratch)
    return arm


def image_root_of(record: RunRecord) -> Path:
    """Returns the folder from which the paths of the run's images start."""
    data = record.locate(record.config.data)
    of_data = (data if buckets.is_dir(data) else data.parent) if data else record.locate(record.working_directory)
    return record.locate(record.config.image_root) or of_data or Path()


def backbone_name(record: RunRecord, arm: str) -> str | None:
    """Returns what the config called the arm's backbone, if it has one."""
    config = record.config
    named = {own.name: own.backbone for own in config.arms} or dict(zip(record.arms, config.backbones, strict=False))
    return named.get(arm)
