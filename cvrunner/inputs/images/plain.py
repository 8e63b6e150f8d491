"""Images for a user's own network, which has no backbone of cvrunner's."""

from dataclasses import replace

from cvrunner.backbones.backbone import Backbone
from cvrunner.config.training import Training
from cvrunner.inputs.images import AUGMENTATION_KEYS, SPEED_KEYS, Images
from cvrunner.inputs.interface import InputText
from cvrunner.inputs.workspace import Workspace
from cvrunner.models.interface import Learner
from cvrunner.sources.framing import FRAMINGS, WHOLE

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class PlainImages(Images):
    """Its `backbone` says only how the images are prepared."""

    name = "plain images"
    uses = ("normalisation", "image_size", "framing", "precision", *AUGMENTATION_KEYS, *SPEED_KEYS)
    serves_whole_networks = True

    @classmethod
    def claims(cls, settings: Training, backbone: str | None) -> bool:
        return not backbone and not settings.features

    def __init__(self, arm: str | None, settings: Training, backbone: str | None = None) -> None:
        super().__init__(arm or settings.learner, settings)

    def fetch(self, workspace: Workspace, download: bool = True) -> None:
        settings = self.settings
        mean, std = ((each * 3)[:3] for each in settings.backbone_options.normalisation or IMAGENET)
        self.backbone = replace(
            Backbone(str(settings.learner), {}, settings.image_size, mean, std, 0, 0, "none", False, "torch"),
            normalisation_source="the config" if settings.normalisation else "ImageNet",
            framing=FRAMINGS.get(settings.framing, WHOLE),
        )

    def fetch_again(self, workspace: Workspace, backbone: str | None) -> None:
        """A user's network starts from weights of its own."""

    def describe(self, learner: Learner, precision: str) -> InputText:
        return replace(super().describe(learner, precision), model=learner.noun, source=f"ran in {precision}")
