"""Judges what `cvrunner doctor` found on a node and in the run folder, and says what to do about it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from cvrunner.cluster.node_info import PACKAGES, NodeInfo, free_bytes_if_writable, nearest_existing
from cvrunner.cluster.resources import Resources
from cvrunner.core.errors import TaskError
from cvrunner.core.locks import hold, is_held, is_leased
from cvrunner.core.phrases import counted, truncated_list

# Work and results cross between nodes as pickles of these, so their first two numbers must agree.
MUST_AGREE = ("python", "ray", "torch", "timm", "numpy", "pandas")
# Gigabytes: less than the first fails any study, and less than the second fails one of BreakHis's size.
MEMORY, SCRATCH, RUN_FOLDER = (1.5, 8), (0.2, 5), (0.2, 15)
PINNED = "Install the same versions on every node: pip install --constraint configs/constraints.txt ."


@dataclass(frozen=True)
class Check:
    name: str
    result: str
    state: Literal["ok", "warning", "fault"] = "ok"  # a fault would fail a study
    advice: str = ""


def node_checks(facts: Any, answers: list[Any], resources: Resources, here: Mapping[str, str]) -> Iterator[Check]:
    """`facts` and `answers` are a survey's, and `here` has the driver's versions."""
    if isinstance(facts, BaseException):
        yield Check("answers", _cause(facts), "fault", "Look at this node's Ray logs, and at its firewall.")
        return
    if not answers:
        yield Check("role", "runs no tasks")
        return
    yield _versions(facts.versions, here)
    yield from _cards(facts, int(resources.get("GPU", 0)))
    yield from (_step(answer, bool(resources.get("GPU"))) for answer in answers)
    memory = min(facts.memory, resources.get("memory", facts.memory))
    yield _room("memory", memory, MEMORY, "", "Free some, or lower --batch-size.")
    advice = "Point CVRUNNER_NODE_CACHE on that node at a local disk with room for the decoded images."
    if facts.scratch_error:
        yield Check("scratch disk", f"{facts.scratch}: {facts.scratch_error}", "fault", advice)
    else:
        yield _room("scratch disk", facts.scratch_free, SCRATCH, f" in {facts.scratch}", advice)


def run_folder_checks(out: Path) -> Iterator[Check]:
    try:
        yield _room(
            "disk", free_bytes_if_writable(out), RUN_FOLDER, f" for {out}", "Free some, or choose another --out."
        )
        with TemporaryDirectory(dir=nearest_existing(out)) as folder, hold(lock := Path(folder, "lock")):
            leased, held = is_leased(lock), is_held(lock)
    except OSError as error:
        yield Check("writing", f"{out}: {error.strerror}", "fault", "Choose an --out that you may write to.")
        return
    if not held:
        yield Check("locking", "a held lock is not seen", "warning", "Never run two commands on one folder here.")
    else:
        yield Check("locking", "by a lease, since there is no flock" if leased else "by flock")


def _versions(there: Mapping[str, str], here: Mapping[str, str]) -> Check:
    if missing := [name for name in PACKAGES if name in here and name not in there]:
        return Check("versions", f"lacks {truncated_list(missing)}", "fault", PINNED)
    # A wheel's CUDA may differ from node to node.
    own, ours = (
        {name: version.partition("+")[0].split(".") for name, version in each.items()} for each in (there, here)
    )
    differing = [name for name in ours if own.get(name) != ours[name]]
    if not differing:
        return Check(
            "versions", ", ".join(f"{name} {there[name]}" for name in ("python", "torch", "ray") if name in there)
        )
    breaks = any(name in MUST_AGREE and own[name][:2] != ours[name][:2] for name in differing)
    result = truncated_list(f"{name} {there[name]} (the driver has {here[name]})" for name in differing)
    return Check("versions", result, "fault" if breaks else "warning", PINNED)


def _cards(facts: NodeInfo, offered: int) -> Iterator[Check]:
    if facts.driver_error:
        yield Check("driver", facts.driver_error, "warning", "Reinstall the NVIDIA driver, or reboot.")
    elif facts.gpus and not offered:
        advice = (
            "If fits should use it: install a CUDA wheel of torch, and check CUDA_VISIBLE_DEVICES and Ray's --num-gpus."
        )
        yield Check("driver", f"{facts.gpus[0].driver}, but the {facts.gpus[0].name} is not offered", "warning", advice)
    elif facts.gpus:
        yield Check("driver", f"{facts.gpus[0].driver}, with {counted(len(facts.gpus), 'card')}")


def _step(answer: Any, on_gpu: bool) -> Check:
    if isinstance(answer, TimeoutError):
        return Check(
            "training step", "not tried in time", "warning", "If a study holds the cards, repeat this after it."
        )
    if isinstance(answer, TaskError):
        return Check("training step", "fails", "fault", str(answer))
    if isinstance(answer, BaseException):
        return Check("training step", _cause(answer), "fault", f"Check this node's packages and Ray logs. {PINNED}")
    result = f"{answer['device']} in {answer['precision']}, loss {answer['loss']:.2f}"
    if on_gpu and not answer["gpu"]:
        advice = "Fits would train on its CPU. Give its container the card, or start Ray there without --num-gpus."
        return Check("training step", f"Ray offers a GPU that is not there; {result}", "fault", advice)
    return Check("training step", result)


def _room(name: str, free: float, least: tuple[float, float], where: str, advice: str) -> Check:
    result = f"{free / 1e9:.1f} GB free{where}"
    if free / 1e9 >= least[1]:
        return Check(name, result)
    return Check(name, result, "fault" if free / 1e9 < least[0] else "warning", advice)


def _cause(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[-1][:200]}" if lines else "no answer in time"
