"""Reads a weights file without running anything that it names, and loads a network from it strictly."""

import pickle
import re
import sys
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".pth.tar")
# torch cannot list the names in a file of its format before 1.6. These are what scripts then saved beside weights.
COMMON_GLOBALS = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace"),
]
MAX_DEPTH = 6  # of dictionaries within dictionaries
GIT_POINTER = b"version https://git-lfs"
# Of several copies of a network, that under the earliest of these is taken, so running averages come first.
PREFERRED_PREFIXES = ("state_dict_ema", "model_ema", "ema", "teacher", "state_dict", "model", "model_state_dict")
# A script puts these on top of a network, as a classifier or as a masked autoencoder's decoder.
HEAD = re.compile(r"fc|heads?|head_dist|classifier|AuxLogits|decoder_\w+|mask_token")
# Before torch 0.4 a layer's name could hold a dot, and torchvision's DenseNet had `norm.1` for today's `norm1`.
OLD_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")


class IgnoredGlobal:
    """Stands in for each class or function that a file names, such as that of a script's settings."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class PlainDictionary:
    """Stands in for a kind of dictionary, since torch fills only the plain kinds."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Returns a file's tensors by their whole path, as in `teacher.backbone.norm.weight`."""
    with file.open("rb") as opened:
        if opened.read(len(GIT_POINTER)) == GIT_POINTER:
            raise InputError(f"{file.name} is a pointer of Git LFS, not weights. Run `git lfs pull` in its folder.")
    content = load_file(file) if file.suffix.lower() == ".safetensors" else _unpickle(file)
    # torch.compile adds this name, around a whole network or around each block.
    tensors = {path.replace("_orig_mod.", ""): tensor for path, tensor in _walk(content, ())}
    if not tensors:
        raise InputError(
            f"{file.name} holds no dictionary of weights. A whole pickled network would run code, so save it again "
            "with torch.save(network.state_dict(), FILE)."
        )
    return tensors


def _unpickle(file: Path) -> object:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else COMMON_GLOBALS
    stand_ins: list[Any] = [
        (PlainDictionary if name.lower().endswith("dict") else IgnoredGlobal, name) for name in names
    ]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file.name} is damaged, or cannot be read without running code. If you trust it, load it yourself and "
            "save only the weights, with torch.save(network.state_dict(), FILE)."
        ) from None


def _walk(content: object, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and path:
        yield ".".join(path), content.detach()
    elif isinstance(content, dict) and len(path) < MAX_DEPTH:
        for key, value in content.items():
            yield from _walk(value, (*path, str(key)))


@dataclass(frozen=True)
class PrefixMatch:
    """The tensors behind one prefix, under the network's own names."""

    prefix: str
    state: dict[str, Tensor]
    faults: dict[str, list[str]]  # the tensors with each kind of fault
    left_out: list[str]
    is_grey: bool

    @property
    def fault_count(self) -> int:
        return sum(map(len, self.faults.values()))

    @property
    def rank(self) -> int:
        parts = self.prefix.split(".")
        return next((rank for rank, name in enumerate(PREFERRED_PREFIXES) if name in parts), len(PREFERRED_PREFIXES))

    def describe(self, source: str) -> str:
        under = [f"under {self.prefix.rstrip('.')}"] if self.prefix else []
        without = [f"without {truncated_list(self.left_out, 4)}"] if self.left_out else []
        return ", ".join([source, *under, *without])


def load_strictly(network: Any, match: PrefixMatch, source: str) -> None:
    """Loads every tensor of the network or none, and requires that all behind the prefix but a head are used."""
    require_matching_weights(source, match.faults)
    network.load_state_dict(match.state)


def best_match(network: Any, tensors: dict[str, Tensor], source: str, part: str = "") -> PrefixMatch:
    """Returns the tensors behind the prefix that suits the network best, with any faults that they have.

    `part` is a name that the prefix must hold, where the tensors are of several networks.
    """
    prefixes = _prefixes(tensors, min_tensors=len(list(network.parameters())) // 2)
    if part and not (prefixes := [prefix for prefix in prefixes if f".{part}." in f".{prefix}"]):
        raise InputError(f"{source} has no network under '{part}'.")
    matches = [_match(network, tensors, prefix) for prefix in prefixes]
    best = min(matches, key=lambda match: (match.fault_count, match.rank, -len(match.prefix)))
    tied = [each for each in matches if not each.fault_count and each.rank == best.rank and _differ(each, best)]
    if tied:
        names = sorted(each.prefix.rstrip(".") for each in (best, *tied))
        raise InputError(
            f"{source} holds several networks: {truncated_list(names)}. Choose one, as in {source}#{names[-1]}."
        )
    return best


def require_matching_weights(source: str, faults: dict[str, list[str]]) -> None:
    if described := "; ".join(f"{kind} {truncated_list(sorted(names), 3)}" for kind, names in faults.items() if names):
        raise InputError(f"{source} is for another architecture, or needs other `model_arguments`: {described}.")


def _prefixes(tensors: dict[str, Tensor], min_tensors: int) -> list[str]:
    counts = Counter(path[: dot.end()] for path in tensors for dot in re.finditer(r"\.", path))
    return ["", *(prefix for prefix, count in counts.items() if count >= min_tensors)]


def _match(network: Any, tensors: dict[str, Tensor], prefix: str) -> PrefixMatch:
    expected = network.state_dict()
    found = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    found = _to_timm_names(network, _with_names_of_children(network, found, prefix))
    state = {key: value for key, value in found.items() if key in expected}
    grey = [key for key, value in state.items() if _is_for_grey(value, expected[key])]
    # A third for each colour gives a grey image the same response.
    state |= {key: state[key].float().repeat(1, 3, 1, 1) / 3 for key in grey}
    # Older files lack batch normalisation's counters, which hold nothing learned.
    state = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | state
    unexpected = [key for key in found if key not in expected]
    heads = _heads(network, unexpected)
    faults = {
        "it lacks": [key for key in expected if key not in state],
        "the network has no place for": [key for key in unexpected if key not in heads],
        "the shape differs for": [key for key, value in state.items() if value.shape != expected[key].shape],
    }
    left_out = {key.rpartition(".")[0] or key for key in heads} | _sibling_modules(tensors, prefix)
    return PrefixMatch(prefix, state, faults, sorted(left_out), bool(grey))


def _with_names_of_children(network: Any, state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Restores the names that are lost when a script keeps `network.features`, or `Sequential(*network.children())`.

    A number must be the child's own position, because a script that dropped a pooling layer computed something else.
    """
    tops = {key.partition(".")[0] for key in state}
    body = {key.partition(".")[0] for key in network.state_dict()}
    # Where all the weights lie in one child, the file may hold that child alone.
    if len(body) == 1 and body.isdisjoint({*tops, *prefix.split(".")[-2:]}):
        (name,) = body
        inner = _with_names_of_children(network.get_submodule(name), state, prefix)
        return {key if HEAD.fullmatch(key.partition(".")[0]) else f"{name}.{key}": each for key, each in inner.items()}
    children = [name for name, _ in network.named_children()]
    if not (children and all(top.isdecimal() for top in tops)):
        return state
    # Any layers after the last child are part of the classifier.
    names = {top: children[int(top)] if int(top) < len(children) else f"{children[-1]}.{top}" for top in tops}
    return {re.sub(r"^\d+", lambda number: names[number[0]], key): value for key, value in state.items()}


def _to_timm_names(network: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors under timm's names. timm also resizes the position embedding here."""
    state = {OLD_DENSE_LAYER.sub(r"\1", key): value for key, value in state.items()}
    if "mask_token" in state:  # DINOv2's training groups the blocks in chunks
        state = {re.sub(r"^blocks\.\d+\.(\d+\.)", r"blocks.\1", key): value for key, value in state.items()}
    convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        return convert(dict(state), network) if convert else state
    except (LookupError, AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return state  # Its converters expect the right tensors. The faults will say what is wrong with these.


def _is_for_grey(found: Tensor, expected: Tensor) -> bool:
    return found.ndim == expected.ndim == 4 and (found.shape[1], expected.shape[1]) == (1, 3)


def _heads(network: Any, unexpected: list[str]) -> set[str]:
    named = network.pretrained_cfg.get("classifier") or ()
    own = tuple(f"{head}." for head in ([named] if isinstance(named, str) else named))
    body = {key.partition(".")[0] for key in network.state_dict()}
    tops = {key: key.partition(".")[0] for key in unexpected}
    return {key for key, top in tops.items() if key.startswith(own) or (HEAD.fullmatch(top) and top not in body)}


def _sibling_modules(tensors: dict[str, Tensor], prefix: str) -> set[str]:
    """Returns the names of the other parts of the wrapper that held the network."""
    wrapper = prefix[: prefix.rstrip(".").rfind(".") + 1]
    others = (path for path in tensors if path.startswith(wrapper) and not path.startswith(prefix))
    return {path.removeprefix(wrapper).partition(".")[0] for path in others}


def _differ(one: PrefixMatch, other: PrefixMatch) -> bool:
    return one is not other and not all(torch.equal(value, other.state[key]) for key, value in one.state.items())
