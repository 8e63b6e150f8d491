"""Loads the vision models of transformers. It is optional and slow to import, so only the methods import it."""

import re
from dataclasses import replace

import torch
from timm import is_model as is_timm_model

from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.backbones.encoders.hub import (
    CONFIG,
    Snapshot,
    find_published_model,
    folder_name,
    is_for_timm,
    snapshot_folder,
)
from cvrunner.backbones.encoders.interface import Encoder, LoadedNetwork
from cvrunner.core.errors import InputError
from cvrunner.core.versions import require
from cvrunner.sources.framing import Framing

PREFIX = "hf:"
REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?")


class Transformers(Encoder):
    name = "transformers"

    def choose(self, text: str) -> BackboneChoice | None:
        """Takes `hf:OWNER/NAME`, a folder, a short name, or `SHORT_NAME=FOLDER`."""
        if choice := self._short_name(text) or self._folder(text) or self._repository(text):
            _require_library()
        return choice

    def load(self, choice: BackboneChoice, image_size: int, pretrained: bool) -> LoadedNetwork:
        from cvrunner.backbones.encoders.transformers_loading import load

        return load(choice, pretrained or bool(choice.file))

    def build_untrained(self, architecture: str, arguments: dict) -> torch.nn.Module:
        _require_library()
        from cvrunner.backbones.encoders.transformers_loading import build_untrained

        return build_untrained(architecture, arguments)

    def published_framing(self, choice: BackboneChoice) -> Framing | None:
        from cvrunner.backbones.encoders.transformers_loading import processor_framing

        return processor_framing(choice)

    def remote_code(self, arguments: dict) -> str | None:
        return repr(arguments["code"]["location"]) if "code" in arguments else None

    def _short_name(self, text: str) -> BackboneChoice | None:
        name, named, location = text.partition("=")
        if not (published := find_published_model(name)) or published.architecture:
            return None
        if not named:
            return published.choice(self.name, text)
        if not (folder := snapshot_folder(location)):
            raise InputError(f"--backbone: {name} needs a folder with its {CONFIG} and weights; {location} is none.")
        return replace(published.choice(self.name, f"{name}={folder_name(folder)}"), file=folder)

    def _folder(self, text: str) -> BackboneChoice | None:
        # A name keeps its meaning, whatever folders the working directory holds.
        if (
            find_published_model(text)
            or is_timm_model(text)
            or not (folder := snapshot_folder(text.removeprefix(PREFIX)))
        ):
            return None
        if is_for_timm(Snapshot.of("", folder).config()):
            return None
        return BackboneChoice(self.name, folder_name(folder), "", folder)

    def _repository(self, text: str) -> BackboneChoice | None:
        repository = text.removeprefix(PREFIX)
        if repository == text or find_published_model(text.partition("=")[0]) or snapshot_folder(repository):
            return None
        if not REPOSITORY.fullmatch(repository):
            raise InputError(f"--backbone: {text} is neither hf:OWNER/NAME nor a folder with a {CONFIG}.")
        return BackboneChoice(self.name, text, repository, repository=repository)


def _require_library() -> None:
    require("transformers", "transformers", "This backbone")
