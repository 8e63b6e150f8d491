"""Turns an arm into its entry in run.json, and back."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cvrunner.config.training import Training
from cvrunner.inputs import input_named
from cvrunner.models import learner_named
from cvrunner.models.interface import Wording
from cvrunner.plan.arms import Arm, make_arm
from cvrunner.runs.record import ArmRecord, ArmText, RunRecord
from cvrunner.targets.interface import Target

if TYPE_CHECKING:
    from cvrunner.runs.folder import RunFolder


def record_arm(arm: Arm, columns: list[str], target: Target, unit_noun: str, run_precision: str) -> ArmRecord:
    """The learner and the input describe themselves, so that the report says what really ran."""
    of_input = arm.input.describe(arm.learner, arm.settings.precision_under(run_precision))
    words, row = target.words, arm.input.noun
    weighting = words.weighting.format(noun=unit_noun)
    wording = Wording(row, target.loss_name, weighting, words.regression, words.validation_score)
    training = arm.learner.describe(arm.settings, arm.model_settings, wording)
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
    )


def restore_arm(record: RunRecord, name: str, run: Path, features: Path | None = None, trusted: bool = False) -> Arm:
    """Returns a trained arm of the run in this folder. `features` is where those have moved, or where new ones are.

    Only a `trusted` backbone may run code from a model hub.
    """
    stored, settings = record.arms[name], record.settings_of(name)
    assert stored.input
    settings = settings.model_copy(update={"features": features or record.locate(settings.features)})
    arm = make_arm(input_named(stored.input), learner_named(stored.learner), name, settings, None)
    backbone = record.backbones.get(name)
    arm.input.restore(stored.provenance, backbone.trusted() if backbone and trusted else backbone, run / "backbones")
    return arm


def has_frozen_weights(arm: Arm, folder: "RunFolder") -> bool:
    """Returns whether the run kept, undamaged, whatever frozen backbone this restored arm needs."""
    return not (arm.input.frozen_weights and arm.input.backbone) or folder.has_backbone(arm.input.backbone.digest)
