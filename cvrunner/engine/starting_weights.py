"""Gets each arm's backbone, and puts its weights where tasks can ask for them."""

from collections.abc import Mapping

from cvrunner.cluster.node import SharedFile
from cvrunner.core.progress import Progress
from cvrunner.models.backbone import Backbone
from cvrunner.models.bag_backbone import bag_backbone
from cvrunner.models.networks import fetch
from cvrunner.plan.plan import Plan
from cvrunner.plan.study import Study
from cvrunner.runs.folder import RunFolder
from cvrunner.sources.bags.bag_manifest import BagManifest


def fetch_backbones(study: Study, folder: RunFolder, progress: Progress) -> dict[str, Backbone]:
    backbones = {}
    for arm in study.arms:
        if not arm.backbone:
            continue
        backbones[arm.name], weights = fetch(
            arm.backbone, arm.settings.image_size, arm.settings.pretrained, study.config.seed
        )
        folder.scratch.inputs.write(weights_file(backbones[arm.name], folder).name, weights)
        for warning in backbones[arm.name].warnings:
            progress.say(f"Warning: {warning}")
    return backbones


def bag_backbones(study: Study, surveys: Mapping[str, BagManifest]) -> dict[str, Backbone]:
    return {
        arm.name: bag_backbone(survey.width, survey.sizes.clip(max=arm.recipe.max_bag_size).mean())
        for arm in study.arms
        if (survey := surveys.get(arm.name))
    }


def weights_file(backbone: Backbone, folder: RunFolder) -> SharedFile:
    name = f"weights-{backbone.digest}.safetensors"
    return SharedFile(name, folder.scratch.inputs.path(name))


def keep_frozen_backbones(plan: Plan, folder: RunFolder) -> None:
    """A probe is nothing without its backbone, and the machine that predicts may have no model hub."""
    if plan.config.keep_weights == "none":
        return
    for backbone in (plan.backbones[arm.name] for arm in plan.arms if arm.is_frozen and not arm.has_bags):
        if not folder.has_backbone(backbone.digest):
            folder.save_backbone(backbone.digest, weights_file(backbone, folder).path.read_bytes())
