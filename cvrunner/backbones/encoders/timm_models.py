"""Loads timm's networks by name, from the Hugging Face hub, or with weights from a file or a folder."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import timm
import torch

from cvrunner.backbones.backbone import BackboneChoice
from cvrunner.backbones.encoders.checkpoints import WEIGHT_SUFFIXES, load_strictly, read_tensors
from cvrunner.backbones.encoders.hub import (
    CONFIG,
    IMAGENET,
    SHORT_NAMES,
    Snapshot,
    find_published_model,
    folder_name,
    is_for_timm,
    snapshot_folder,
)
from cvrunner.backbones.encoders.interface import Encoder, LoadedNetwork
from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import did_you_mean
from cvrunner.sources.framing import WHOLE, Framing

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
# A model's instructions may give these, but cvrunner makes the head itself and always feeds three colours.
RESERVED_ARGUMENTS = ("num_classes", "in_chans")


class Timm(Encoder):
    name = "timm"

    def choose(self, text: str) -> BackboneChoice:
        """Takes `NAME`, `hf-hub:OWNER/NAME`, a folder, `NAME=FILE`, `NAME=FOLDER`, or a file named for its network."""
        if published := find_published_model(text):
            return published.choice(self.name, text)
        if text.startswith(HUB_PREFIXES):
            return BackboneChoice(self.name, text, text, repository=text.partition(":")[2])
        if not timm.is_model(text) and (folder := snapshot_folder(text.removeprefix("hf:"))):
            return BackboneChoice(self.name, folder_name(folder), "", folder)
        model, named, location = text.partition("=")
        if not named and not _split_part(text)[0].lower().endswith(WEIGHT_SUFFIXES):
            return BackboneChoice(self.name, _canonical_name(text), _canonical_name(text))
        path, part = _split_part(location if named else text)
        file = snapshot_folder(path) or local_path(path)
        if not (file.exists() if named else file.is_file()):
            raise InputError(f"--backbone: there is no weights file {file}.")
        stem = (folder_name(file) if file.is_dir() else file.stem) + (f"#{part}" if part else "")
        if not named:
            if not timm.is_model(file.stem):
                raise InputError(f"--backbone: say which architecture {file.name} is for, as in resnet50={text}.")
            # The tag says how the weights were normalised. Any other ending is the user's own.
            model = file.stem if file.stem in timm.list_pretrained() else file.stem.split(".")[0]
            return BackboneChoice(self.name, stem, model, file, part=part)
        if published := find_published_model(model):
            return replace(published.choice(self.name, f"{model}={stem}"), file=file, part=part)
        return BackboneChoice(self.name, f"{_canonical_name(model)}={stem}", _canonical_name(model), file, part=part)

    def load(self, choice: BackboneChoice, image_size: int, pretrained: bool) -> LoadedNetwork:
        architecture, arguments, settings = _resolve_architecture(choice, image_size)
        if choice.file or (pretrained and (choice.repository or choice.arguments)):
            source, tensors = _read_weights(choice, image_size, settings.get("hf_hub_filename"))
            network = self.build_untrained(architecture, arguments)
            match = load_strictly(network, tensors, source, choice.part)
            source, is_grey = match.describe(source), match.is_grey
        else:
            network = _create(architecture, arguments, pretrained)
            source, is_grey = f"timm's {architecture}" if pretrained else "", False
        loaded = LoadedNetwork(network, architecture, arguments, *IMAGENET, weights_source=source)
        return _with_normalisation(loaded, choice, settings, is_grey)

    def build_untrained(self, architecture: str, arguments: dict) -> torch.nn.Module:
        return _create(architecture, arguments, pretrained=False)

    def published_framing(self, choice: BackboneChoice) -> Framing | None:
        """Reads a repository's or a folder's config. timm's own weights have only its recipe for photographs."""
        if not _has_own_config(choice):
            return None
        config = Snapshot.of(choice.repository or "", choice.file).config()
        settings = config.get("pretrained_cfg", config)
        if not settings.get("crop_pct") or f"{config['architecture']}.{settings.get('tag')}" in timm.list_pretrained():
            return None
        mode, fraction = settings.get("crop_mode"), min(float(settings["crop_pct"]), 1.0)
        return WHOLE if mode == "border" else Framing("stretch" if mode == "squash" else "crop", fraction)

    def with_head(self, network: Any, image_size: int, width: int) -> torch.nn.Module:
        network.reset_classifier(width)
        return network


def _canonical_name(name: str) -> str:
    valid = {option.lower(): option for option in (*timm.list_models(), *timm.list_pretrained())}
    if name.lower() in valid:
        return valid[name.lower()]
    if local_path(name).is_dir():
        raise InputError(f"--backbone: the folder {name} has no {CONFIG}. Name its weights, as in resnet50=FILE.")
    hint = (
        f"For a model on the hub, write hf:{name}."
        if "/" in name
        else did_you_mean(name, [*valid.values(), *SHORT_NAMES])
    )
    raise InputError(f"timm has no backbone '{name}'. {hint}")


def _split_part(location: str) -> tuple[str, str]:
    """Splits `FILE#PART` in two. A folder's or a file's own name may hold that sign too."""
    path, _, part = location.rpartition("#")
    return (path, part) if path.lower().endswith(WEIGHT_SUFFIXES) else (location, "")


def _create(architecture: str, arguments: dict, pretrained: bool) -> torch.nn.Module:
    layers: dict[str, Any] = {key: _layer(value) for key, value in arguments.items() if key.endswith("_layer")}
    return timm.create_model(architecture, pretrained, checkpoint_path=None, num_classes=0, **arguments | layers)


def _layer(name: object) -> object:
    """Returns the layer that a config can give only by its name, as in `SiLU` or `timm.layers.SwiGLUPacked`."""
    for library in (torch.nn, timm.layers):
        found = getattr(library, str(name).rpartition(".")[2], None)
        kind = getattr(found, "func", found)  # some are partial calls of a class
        if isinstance(kind, type) and issubclass(kind, torch.nn.Module):
            return found
    return name


def _has_own_config(choice: BackboneChoice) -> bool:
    return not choice.model or choice.model.startswith(HUB_PREFIXES)


def _resolve_architecture(choice: BackboneChoice, image_size: int) -> tuple[str, dict, dict]:
    """Returns the architecture, its arguments, and what the model's own config says of its input, if it has one."""
    arguments: dict
    if not _has_own_config(choice):
        architecture, arguments, settings = choice.model, {}, {}
        fixed_size = timm.get_pretrained_cfg_value(architecture, "fixed_input_size")
    else:
        snapshot = Snapshot.of(choice.repository or "", choice.file)
        if not is_for_timm(config := snapshot.config()):
            raise InputError(
                f"{snapshot.title} is no model of timm. For one of transformers, write hf:{snapshot.title}."
            )
        architecture, arguments = config["architecture"], config.get("model_args") or {}
        settings = config.get("pretrained_cfg", config)
        fixed_size = settings.get("fixed_input_size") or "img_size" in arguments
    if choice.arguments.get("img_size", image_size) != image_size:
        raise InputError("Set `image_size`, and leave img_size out of `model_arguments`.")
    arguments = {key: value for key, value in (arguments | choice.arguments).items() if key not in RESERVED_ARGUMENTS}
    return architecture, arguments | ({"img_size": image_size} if fixed_size else {}), settings


def _read_weights(
    choice: BackboneChoice, image_size: int, file_name: str | None
) -> tuple[str, dict[str, torch.Tensor]]:
    """Returns a name for the weights, and the weights. timm's own loading would leave random whatever they lack."""
    if choice.file and choice.file.is_file():
        return choice.file.name, read_tensors(choice.file)
    if choice.file or choice.repository:
        snapshot = Snapshot.of(choice.repository or "", choice.file)
        return snapshot.title, read_tensors(snapshot.file(file_name) if file_name else snapshot.weights())
    _, as_published, _ = _resolve_architecture(BackboneChoice(choice.encoder, choice.name, choice.model), image_size)
    return f"timm's {choice.model}", _create(choice.model, as_published, pretrained=True).state_dict()


def _with_normalisation(loaded: LoadedNetwork, choice: BackboneChoice, settings: dict, is_grey: bool) -> LoadedNetwork:
    """Returns the network with the best that is known of its weights' normalisation."""
    if "mean" in settings and "std" in settings:
        source, is_assumed = f"the model's {CONFIG}", False
    else:
        settings = timm.get_pretrained_cfg(loaded.architecture).to_dict()  # type: ignore[union-attr]
        source = f"timm's values for {settings['architecture']}.{settings.get('tag') or ''}".rstrip(".")
        is_assumed = bool(choice.file or choice.repository) and "." not in loaded.architecture
    mean, std = list(settings["mean"]), list(settings["std"])
    if is_grey and (len(set(mean)) > 1 or len(set(std)) > 1):
        mean, std = [round(fmean(mean), 6)], [round(fmean(std), 6)]
        source, is_assumed = f"{source}, averaged for one channel", True
    return replace(loaded, mean=mean, std=std, normalisation_source=source, normalisation_is_assumed=is_assumed)
