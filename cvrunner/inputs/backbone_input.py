"""What all inputs with a backbone share: choosing it, getting and keeping its weights, and describing it."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

from cvrunner.backbones.backbone import Backbone
from cvrunner.cluster.node import SharedFile
from cvrunner.config.training import Training
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import file_fingerprint
from cvrunner.inputs.interface import Input
from cvrunner.inputs.workspace import Workspace


class BackboneInput(Input):
    backbone: Backbone

    @classmethod
    def claims(cls, settings: Training, backbone: str | None) -> bool:
        return bool(backbone)

    def __init__(self, arm: str | None, settings: Training, backbone: str | None = None) -> None:
        self.arm, self.settings = arm or "", settings
        if backbone:
            from cvrunner.backbones.networks import choose_backbone

            self.choice = choose_backbone(backbone, settings.backbone_options)
            self.arm = arm or self.choice.name
            if self.choice.image_size and "image_size" not in settings.model_fields_set:
                self.settings = settings.model_copy(update={"image_size": self.choice.image_size})

    @abstractmethod
    def _fetched(self, pretrained: bool, seed: int) -> tuple[Backbone, bytes]:
        """Returns the backbone of its `choice`, and the starting weights."""

    def fetch(self, workspace: Workspace, download: bool = True) -> None:
        self.backbone, weights = self._fetched(self.settings.pretrained and download, workspace.config.seed)
        if download:
            self._share_weights(weights, workspace)
            for warning in self.backbone.warnings:
                workspace.progress.say(f"Warning: {warning}")

    def _share_weights(self, weights: bytes, workspace: Workspace) -> None:
        self.weights = workspace.file(f"weights-{self.backbone.digest}.safetensors")
        workspace.scratch.write(self.weights.name, weights)

    def _source_in_words(self, precision: str) -> str:
        network, settings = self.backbone, self.settings
        start = "pretrained" if settings.pretrained or network.from_file else "randomly initialised"
        if network.weights_source not in ("", network.architecture):
            start += f": {network.weights_source}"
        facts = [network.encoder, f"{network.parameters / 1e6:.3g} million parameters", start]
        facts += [f"{key} = {value}" for key, value in settings.model_arguments.items()]
        pooled = f", and its features were {network.pooling_description}" if network.pooling else ""
        return f"used {network.architecture} ({'; '.join(facts)}) in {precision}{pooled}"

    @property
    def _normalisation_in_words(self) -> list[str]:
        return [", ".join(f"{value:.4g}" for value in values) for values in (self.backbone.mean, self.backbone.std)]

    @property
    def frozen_weights(self) -> SharedFile | None:
        return None if self.trains_backbone else self.weights

    def restore(self, provenance: dict[str, Any], backbone: Backbone | None, kept_weights: Path) -> None:
        assert backbone
        self.backbone = backbone
        if not self.trains_backbone:
            self.weights = SharedFile(name := f"{backbone.digest}.safetensors", kept_weights / name)

    def fetch_again(self, workspace: Workspace, backbone: str | None) -> None:
        """The run's own copy of a frozen backbone serves, if it kept one, so that no model hub is needed."""
        from cvrunner.backbones.networks import choose_backbone

        stored, kept = self.backbone, self.frozen_weights
        if kept and kept.path.is_file() and file_fingerprint(kept.path) == stored.digest:
            return self._share_weights(kept.path.read_bytes(), workspace)
        assert backbone
        self.choice = choose_backbone(backbone, self.settings.backbone_options)
        self.fetch(workspace)
        if self.backbone.digest != stored.digest:
            raise InputError(
                f"The starting weights of {self.arm} are no longer those that the run trained from. Restore them, or "
                "repeat the run's command."
            )
