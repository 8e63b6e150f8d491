"""Writes tiny models as the hub lays them out, and gives the features that cvrunner gets from a backbone."""

import json

import torch
from safetensors.torch import save_file

from cvrunner.backbones.backbone import BackboneOptions
from cvrunner.backbones.networks import build, choose_backbone, fetch

COMMIT = "0123456789" * 4


def fetched(text, size=32, pretrained=True, **options):
    return fetch(choose_backbone(str(text), BackboneOptions(**options)), size, pretrained, 0)


def images(size=32):
    drawn = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(1))
    return drawn.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def features(text, size=32, **options):
    return build(*fetched(text, size, **options)).eval()(images(size))


def perturbed(network):
    """Adds noise to each weight, so that none keeps a starting value that another network would share."""
    generator = torch.Generator().manual_seed(2)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    return network.eval()


def cached_repository(cache, monkeypatch, repository):
    """Returns an empty snapshot, in a cache that now stands for the whole hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    root = cache / f"models--{repository.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(COMMIT)
    (folder := root / "snapshots" / COMMIT).mkdir(parents=True)
    return folder


def save_timm(folder, architecture, state, arguments=None, **settings):
    config = {"architecture": architecture, "num_classes": 7, "model_args": arguments, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(state, folder / "model.safetensors")
