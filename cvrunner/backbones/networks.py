"""Gets a backbone's weights on the driver, and rebuilds its network, with its pooling, on a worker."""

import copy
import json
from dataclasses import replace
from functools import lru_cache
from math import isqrt

import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from cvrunner.backbones.backbone import POOLINGS, Backbone, BackboneChoice, BackboneOptions, TrustedBackbone
from cvrunner.backbones.encoders import ENCODERS
from cvrunner.backbones.encoders.hub import gated_model_advice
from cvrunner.backbones.encoders.interface import Encoder, LoadedNetwork, with_linear_head
from cvrunner.core.errors import InputError
from cvrunner.core.fingerprint import bytes_fingerprint
from cvrunner.sources.framing import FRAMINGS, WHOLE

# These are timm's and transformers' names for the learned tokens that stand before the patches.
CLASS_TOKENS = ("cls_token", "class_embedding")
OTHER_TOKENS = ("dist_token", "distillation_token", "reg_token", "register_tokens")


def choose_backbone(text: str, options: BackboneOptions | None = None) -> BackboneChoice:
    """Checks a value of `--backbone` and its options, and downloads nothing."""
    choice = next(choice for encoder in ENCODERS if (choice := encoder.choose(text)))
    _check_options(options := options or BackboneOptions())
    return replace(choice, options=options)


def fetch(
    choice: BackboneChoice, image_size: int, pretrained: bool, seed: int, framing: str = "crop"
) -> tuple[Backbone, bytes]:
    """Returns the backbone and its starting weights. Unavailable weights are an error, and are never left random.

    `framing` is the config's. Under `auto`, a model keeps the one that its authors published, and any other is `whole`.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        loaded = _with_stated_normalisation(_load(choice, image_size, pretrained), choice)
        pooling, flops = _trial_forward(loaded.network, choice, image_size)
    weights = serialise(_pooled(loaded.network, pooling))
    published = (choice.framing or _encoder(choice.encoder).published_framing(choice)) if framing == "auto" else None
    backbone = Backbone(
        architecture=loaded.architecture,
        arguments=json.loads(json.dumps(loaded.arguments)),
        image_size=image_size,
        mean=_per_channel(loaded.mean),
        std=_per_channel(loaded.std),
        parameters=sum(parameter.numel() for parameter in loaded.network.parameters()),
        flops=flops,
        digest=bytes_fingerprint(weights),
        from_file=bool(choice.file),
        encoder=choice.encoder,
        pooling=pooling,
        normalisation_source=loaded.normalisation_source + (", assumed" if loaded.normalisation_is_assumed else ""),
        weights_source=loaded.weights_source,
        warnings=_warnings(loaded, choice),
        framing=published or FRAMINGS.get(framing, WHOLE),
        framing_is_published=bool(published),
    )
    return backbone.trusted() if choice.options.trust_remote_code else backbone, weights


def fetch_volumetric(choice: BackboneChoice, shape: tuple[int, ...], seed: int) -> tuple[Backbone, bytes]:
    """Returns a 3-D backbone for (channels, depth, height, width), and its weights, which are random without a file."""
    arguments = choice.options.arguments | {"channels": shape[0]}
    choice = replace(choice, options=replace(choice.options, arguments=arguments))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        loaded = _with_stated_normalisation(_load(choice, max(shape[1:]), bool(choice.file)), choice)
    try:
        with FlopCounterMode(display=False) as counter:
            loaded.network.eval().requires_grad_(False)(torch.zeros(1, *shape))
    except RuntimeError as error:
        raise InputError(f"'{choice.name}' cannot take a `size` of {list(shape[:0:-1])}: {error}") from error
    weights, parameters = serialise(loaded.network), sum(each.numel() for each in loaded.network.parameters())
    built = loaded.architecture, json.loads(json.dumps(arguments)), max(shape[1:]), loaded.mean[:1], loaded.std[:1]
    facts = parameters, counter.get_total_flops(), bytes_fingerprint(weights), bool(choice.file), choice.encoder
    return Backbone(*built, *facts, None, loaded.normalisation_source, loaded.weights_source), weights


def channels_last(network: torch.nn.Module) -> torch.nn.Module:
    """Returns a 2-D or a 3-D network in the layout in which its convolutions are quickest."""
    is_volumetric = any(isinstance(each, torch.nn.Conv3d) for each in network.modules())
    return network.to(memory_format=torch.channels_last_3d if is_volumetric else torch.channels_last)


class MeanOverPlanes(torch.nn.Module):
    """Scores each of a scan's few slices with one 2-D network, and averages the logits."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, planes: Tensor) -> Tensor:
        return self.network(planes.flatten(0, 1)).unflatten(0, (-1, planes.shape[1])).mean(dim=1)


def build(backbone: Backbone, weights: bytes | None) -> torch.nn.Module:
    """Returns the network from images to features, without a head. Its weights are random unless they are given."""
    code = _encoder(backbone.encoder).remote_code(backbone.arguments)
    if code and not isinstance(backbone, TrustedBackbone):
        raise InputError(
            f"This run's backbone needs Python code from {code}. If you trust it, add --trust-remote-code."
        )
    template = _template(backbone.encoder, backbone.architecture, json.dumps(backbone.arguments))
    network = _pooled(copy.deepcopy(template), backbone.pooling)
    if weights:
        network.load_state_dict(load(weights))
    return network


def with_head(network: torch.nn.Module, backbone: Backbone, width: int) -> torch.nn.Module:
    """Returns the network under a new head, which gives (batch, width) logits."""
    add_head = with_linear_head if backbone.pooling else _encoder(backbone.encoder).with_head
    return add_head(network, backbone.image_size, width)


def serialise(network: torch.nn.Module) -> bytes:
    return save({key: value.detach().cpu().contiguous() for key, value in network.state_dict().items()})


def _check_options(options: BackboneOptions) -> None:
    if options.pooling not in POOLINGS:
        raise InputError(f"`pooling` is class_token, mean or both, not '{options.pooling}'.")
    if options.normalisation:
        mean, std = options.normalisation
        if not {len(mean), len(std)} <= {1, 3}:
            raise InputError("`normalisation` needs three values each for mean and std, or one for grey.")
        if not (all(0 <= value <= 1 for value in mean) and all(0 < value <= 1 for value in std)):
            raise InputError("`normalisation` is for pixels from 0 to 1, with a std above 0. Divide by 255 if need be.")


def _load(choice: BackboneChoice, image_size: int, pretrained: bool) -> LoadedNetwork:
    failure = f"Cannot get the weights of '{choice.name}' at {image_size} pixels"
    try:
        return _encoder(choice.encoder).load(choice, image_size, pretrained)
    except InputError as error:
        raise InputError(f"{failure}: {error}") from error
    except Exception as error:  # each library, the hub client and torch have their own types
        if advice := gated_model_advice(error, (choice.repository or choice.model).partition("@")[0]):
            raise InputError(f"{failure}: {advice}") from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        suspects = "the file" if choice.file else "the name and the network"
        suspects += ", and `model_arguments`" if choice.options.arguments else ""
        remedy = "" if choice.file else " Or give a model's folder, or a weights file as --backbone ARCHITECTURE=FILE."
        raise InputError(f"{failure}: {cause}\nCheck {suspects}.{remedy}") from error


def _with_stated_normalisation(loaded: LoadedNetwork, choice: BackboneChoice) -> LoadedNetwork:
    for options, source in ((choice.options, "the config"), (choice.published, "its authors' instructions")):
        if options.normalisation:
            mean, std = options.normalisation
            return replace(loaded, mean=mean, std=std, normalisation_source=source, normalisation_is_assumed=False)
    return loaded


def _per_channel(values: list[float]) -> list[float]:
    return list(values) * 3 if len(values) == 1 else list(values)


def _warnings(loaded: LoadedNetwork, choice: BackboneChoice) -> list[str]:
    if not loaded.normalisation_is_assumed:
        return []
    return [
        f"The weights of '{choice.name}' do not state their normalisation. A mean of {loaded.mean} and a standard "
        f"deviation of {loaded.std} are assumed, from {loaded.normalisation_source}. If they were trained with "
        "others, set `normalisation`."
    ]


def _trial_forward(network: torch.nn.Module, choice: BackboneChoice, image_size: int) -> tuple[str | None, int]:
    """Returns the pooling that the network needs, and the operations of one image's forward pass."""
    image, pooling = torch.zeros(1, 3, image_size, image_size), choice.options.pooling or choice.published.pooling
    # Under no_grad alone, the counter fails on a network that passes a parameter to a layer, as PiT does.
    network.requires_grad_(False)
    try:
        with FlopCounterMode(display=False) as counter:
            output = _pooled(network, pooling).eval()(image)
        if needed := _default_pooling(network, output):
            Pooled(network, needed)(image)
    except InputError as error:
        raise InputError(f"'{choice.name}' cannot be pooled: {error}") from error
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise InputError(f"'{choice.name}' cannot take --image-size {image_size}: {error}") from error
    return pooling or needed, counter.get_total_flops()


def _pooled(network: torch.nn.Module, pooling: str | None) -> torch.nn.Module:
    return Pooled(network, pooling) if pooling else network


@lru_cache(maxsize=1)
def _template(encoder: str, architecture: str, arguments: str) -> torch.nn.Module:
    """Returns a network to copy, because copying is quicker than drawing new random weights."""
    return _encoder(encoder).build_untrained(architecture, json.loads(arguments))


def _encoder(name: str) -> Encoder:
    return {encoder.name: encoder for encoder in ENCODERS}[name]


class Pooled(torch.nn.Module):
    """Pools a network's tokens, or its feature map, into one vector for each image."""

    def __init__(self, network: torch.nn.Module, pooling: str) -> None:
        super().__init__()
        self.network, self.pooling = network, pooling
        self.has_class_token = _count_tokens(network, CLASS_TOKENS) > 0
        self.prefix_tokens = _count_tokens(network, CLASS_TOKENS + OTHER_TOKENS)
        self.has_channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> Tensor:
        tokens = getattr(self.network, "forward_features", self.network)(images)
        parts = [] if self.pooling == "mean" else [self._class_token(tokens)]
        if self.pooling != "class_token":
            parts.append(self._patches(tokens).mean(dim=1))
        # timm's transformers that were trained on the mean have their last normalisation after it.
        normalise = getattr(self.network, "fc_norm", None)
        return torch.cat([normalise(part) if normalise else part for part in parts], dim=1)

    def _class_token(self, tokens: Tensor) -> Tensor:
        if not (self.has_class_token and isinstance(tokens, Tensor) and tokens.ndim == 3):
            raise InputError(f"it has no class token for `pooling: {self.pooling}`. Use `mean`, or leave pooling out.")
        return tokens[:, 0]

    def _patches(self, tokens: Tensor) -> Tensor:
        """Returns the (batch, patches, features) values, without any class or register tokens."""
        if isinstance(tokens, Tensor) and tokens.ndim == 4:
            return tokens.flatten(1, 2) if self.has_channels_last else tokens.flatten(2).transpose(1, 2)
        count = tokens.shape[1] - self.prefix_tokens if isinstance(tokens, Tensor) and tokens.ndim == 3 else 0
        # Images are square, so any other count includes tokens that are no patches.
        if count < 1 or isqrt(count) ** 2 != count:
            raise InputError("its output is no square of patches, so their mean cannot be taken.")
        return tokens[:, self.prefix_tokens :]


def _default_pooling(network: torch.nn.Module, output: object) -> str | None:
    """Returns the pooling for the network that gave `output`, or None if that is pooled already."""
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
        raise InputError("its output is neither features, nor tokens, nor one map of features.")
    if output.ndim == 2:
        return None
    return "class_token" if output.ndim == 3 and _count_tokens(network, CLASS_TOKENS) else "mean"


def _count_tokens(network: torch.nn.Module, names: tuple[str, ...]) -> int:
    tokens = [value for name, value in network.named_parameters() if name.rpartition(".")[2] in names]
    return sum(each.numel() // each.shape[-1] for each in tokens)
