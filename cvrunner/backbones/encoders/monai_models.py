"""MONAI's 3-D networks, as `monai:NAME`, or as `monai:NAME=FILE` with a checkpoint such as MedicalNet's."""

from typing import Any

import torch

from cvrunner.backbones.backbone import VOLUMETRIC_ENCODER, BackboneChoice
from cvrunner.backbones.encoders.checkpoints import best_match, load_strictly, read_tensors
from cvrunner.backbones.encoders.interface import Encoder, LoadedNetwork
from cvrunner.core.errors import InputError
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import did_you_mean
from cvrunner.core.versions import require

PREFIX = f"{VOLUMETRIC_ENCODER}:"
ARCHITECTURES = (*(f"resnet{depth}" for depth in (10, 18, 34, 50, 101)), "densenet121", "densenet169")
HEADS = ("fc", "conv_seg", "class_layers.out")
# Values from 0 to 1 get about the mean and the deviation that 3-D networks are usually trained on.
MEAN, STD = [0.5], [0.25]


class Monai(Encoder):
    """Its networks take (batch, channels, depth, height, width). `channels` is one of their arguments."""

    name = VOLUMETRIC_ENCODER

    def choose(self, text: str) -> BackboneChoice | None:
        if not text.lower().startswith(PREFIX):
            return None
        require("monai", "volumes", "A 3-D network")
        name, has_file, location = text[len(PREFIX) :].partition("=")
        if (name := name.strip().lower()) not in ARCHITECTURES:
            raise InputError(f"--backbone: there is no 3-D network '{name}'. {did_you_mean(name, ARCHITECTURES)}")
        location, _, part = (location, "", "") if local_path(location).is_file() else location.partition("#")
        if has_file and not local_path(location).is_file():
            raise InputError(f"--backbone: there is no file {location}.")
        return BackboneChoice(self.name, name, name, local_path(location) if has_file else None, part=part)

    def load(self, choice: BackboneChoice, image_size: int, pretrained: bool) -> LoadedNetwork:
        network, source = self.build_untrained(choice.model, choice.arguments), ""
        if choice.file:
            name, first = next((name, each) for name, each in network.named_parameters() if each.ndim == 5)
            channels = first.shape[1]
            # A share for each channel gives channels that are alike the response of the checkpoint's one.
            tensors = {
                key: value.repeat(1, channels, 1, 1, 1) / channels if _is_of_one_channel(key, value, name) else value
                for key, value in read_tensors(choice.file).items()
            }
            load_strictly(
                network, match := best_match(network, tensors, choice.file.name, choice.part), choice.file.name
            )
            source = match.describe(choice.file.name)
        return LoadedNetwork(network, choice.model, choice.arguments, MEAN, STD, "cvrunner", weights_source=source)

    def build_untrained(self, architecture: str, arguments: dict) -> torch.nn.Module:
        require("monai", "volumes", "A 3-D network")
        from monai.networks import nets

        own = dict(arguments)
        channels = own.pop("channels")
        network: Any
        if architecture.startswith("densenet"):
            network = getattr(nets, architecture.replace("densenet", "DenseNet"))(3, channels, 1, **own)
            network.class_layers.out = torch.nn.Identity()
        else:
            bias, shortcut = nets.resnet.get_medicalnet_pretrained_resnet_args(int(architecture.removeprefix("resnet")))
            as_medicalnet = {"conv1_t_stride": 2, "bias_downsample": bias, "shortcut_type": shortcut}
            network = getattr(nets, architecture)(n_input_channels=channels, feed_forward=False, **as_medicalnet | own)
        for each in network.modules():
            if type(each) is torch.nn.Conv3d:
                each.__class__ = Fp32TrainedConv3d
        network.pretrained_cfg = {"classifier": HEADS}  # by which a checkpoint's head is known
        return network

    def with_head(self, network: torch.nn.Module, image_size: int, width: int) -> torch.nn.Module:
        channels = next(each for each in network.parameters() if each.ndim == 5).shape[1]
        with torch.no_grad():
            features = network.eval()(torch.zeros(1, channels, 32, 32, 32)).shape[1]
        return torch.nn.Sequential(network, torch.nn.Linear(features, width))


class Fp32TrainedConv3d(torch.nn.Conv3d):
    """On a CPU, this convolution trains in fp32 under any precision.

    In bf16, torch 2.14 gives its weights arbitrary gradients, or corrupts memory, if the input is only a few voxels
    deep or wide. The last stages of most networks are.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (input.is_cpu and torch.is_grad_enabled()):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float())


def _is_of_one_channel(key: str, tensor: torch.Tensor, first_layer: str) -> bool:
    return key.endswith(first_layer) and tensor.ndim == 5 and tensor.shape[1] == 1
