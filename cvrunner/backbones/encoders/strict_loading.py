"""Finds a timm network's weights among a checkpoint's tensors, and loads all of them or none."""

import re
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import truncated_list

# Of several copies of a network, that under the earliest of these is taken. Running averages of the weights come first.
PREFERRED = ("state_dict_ema", "model_ema", "ema", "teacher", "state_dict", "model", "model_state_dict")
# What a script puts on top of a network: a classifier, or a masked autoencoder's decoder
HEAD = re.compile(r"fc|heads?|head_dist|classifier|decoder_\w+|mask_token")


@dataclass(frozen=True)
class Match:
    """The tensors behind one prefix, in the network's own names."""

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
        return next((rank for rank, name in enumerate(PREFERRED) if name in parts), len(PREFERRED))

    def described(self, source: str) -> str:
        under = [f"under {self.prefix.rstrip('.')}"] if self.prefix else []
        without = [f"without {truncated_list(self.left_out, 4)}"] if self.left_out else []
        return ", ".join([source, *under, *without])


def load_strictly(network: Any, tensors: dict[str, Tensor], source: str, part: str = "") -> Match:
    """Every tensor of the network is loaded, and every tensor behind the same prefix is used, but for a head.

    `part` is a name that the prefix must hold, where the tensors are of several networks.
    """
    prefixes = _prefixes(tensors, least=len(list(network.parameters())) // 2)
    if part and not (prefixes := [prefix for prefix in prefixes if f".{part}." in f".{prefix}"]):
        raise InputError(f"{source} has no network under '{part}'.")
    matches = [_match(network, tensors, prefix) for prefix in prefixes]
    best = min(matches, key=lambda match: (match.fault_count, match.rank, -len(match.prefix)))
    require_fit(source, best.faults)
    rivals = [each for each in matches if not each.fault_count and each.rank == best.rank and _differ(each, best)]
    if rivals:
        names = sorted(each.prefix.rstrip(".") for each in (best, *rivals))
        raise InputError(
            f"{source} holds several networks: {truncated_list(names)}. Choose one, as in {source}#{names[-1]}."
        )
    network.load_state_dict(best.state)
    return best


def require_fit(source: str, faults: dict[str, list[str]]) -> None:
    if said := "; ".join(f"{kind} {truncated_list(sorted(names), 3)}" for kind, names in faults.items() if names):
        raise InputError(f"{source} is for another architecture, or needs other `model_arguments`: {said}.")


def _prefixes(tensors: dict[str, Tensor], least: int) -> list[str]:
    counts = Counter(path[: dot.end()] for path in tensors for dot in re.finditer(r"\.", path))
    return ["", *(prefix for prefix, count in counts.items() if count >= least)]


def _match(network: Any, tensors: dict[str, Tensor], prefix: str) -> Match:
    expected = network.state_dict()
    found = _in_timms_names(network, {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)})
    state = {key: value for key, value in found.items() if key in expected}
    grey = [key for key, value in state.items() if _is_for_grey(value, expected[key])]
    # A third for each colour gives a grey image the same response.
    state |= {key: state[key].float().repeat(1, 3, 1, 1) / 3 for key in grey}
    # Older files lack batch normalisation's counters, which hold nothing learned.
    state = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | state
    spare = [key for key in found if key not in expected]
    heads = _heads(network, spare)
    faults = {
        "it lacks": [key for key in expected if key not in state],
        "the network has no place for": [key for key in spare if key not in heads],
        "the shape differs for": [key for key, value in state.items() if value.shape != expected[key].shape],
    }
    left_out = {key.rpartition(".")[0] or key for key in heads} | _beside(tensors, prefix)
    return Match(prefix, state, faults, sorted(left_out), bool(grey))


def _in_timms_names(network: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm also resizes the position embedding here."""
    if "mask_token" in state:  # DINOv2's training groups the blocks in chunks
        state = {re.sub(r"^blocks\.\d+\.(\d+\.)", r"blocks.\1", key): value for key, value in state.items()}
    convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        return convert(dict(state), network) if convert else state
    except (LookupError, AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return state  # Its converters expect the right tensors. The faults will say what is wrong with these.


def _is_for_grey(found: Tensor, expected: Tensor) -> bool:
    return found.ndim == expected.ndim == 4 and (found.shape[1], expected.shape[1]) == (1, 3)


def _heads(network: Any, spare: list[str]) -> set[str]:
    named = network.pretrained_cfg.get("classifier") or ()
    own = tuple(f"{head}." for head in ([named] if isinstance(named, str) else named))
    body = {key.partition(".")[0] for key in network.state_dict()}
    tops = {key: key.partition(".")[0] for key in spare}
    return {key for key, top in tops.items() if key.startswith(own) or (HEAD.fullmatch(top) and top not in body)}


def _beside(tensors: dict[str, Tensor], prefix: str) -> set[str]:
    """The other parts of the wrapper that held the network."""
    wrapper = prefix[: prefix.rstrip(".").rfind(".") + 1]
    others = (path for path in tensors if path.startswith(wrapper) and not path.startswith(prefix))
    return {path.removeprefix(wrapper).partition(".")[0] for path in others}


def _differ(one: Match, other: Match) -> bool:
    return one is not other and not all(torch.equal(value, other.state[key]) for key, value in one.state.items())
