"""`cvrunner doctor` checks that every node and the run folder could serve a study, and says what to do if not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from cvrunner.cluster.node import Node, run_work
from cvrunner.cluster.node_info import PACKAGES, NodeInfo, free_bytes_if_writable, nearest_existing, node_info
from cvrunner.cluster.ray_connection import cluster_address, ray_session
from cvrunner.cluster.resources import Request, Resources, local_resources
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError, TaskError
from cvrunner.core.locks import hold, is_held, is_leased
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.engine.worker import try_training

INSPECTION_SECONDS = 50
# Work and results cross between nodes as pickles of these, so their first two numbers must agree.
MUST_AGREE = ("python", "ray", "torch", "timm", "numpy", "pandas")
# Fewer gigabytes than the first fail any study, and fewer than the second fail one of BreakHis's size.
MEMORY_GB, SCRATCH_GB, RUN_FOLDER_GB = (1.5, 8), (0.2, 5), (0.2, 15)
PINNING_ADVICE = "Install the same versions on every node: pip install --constraint configs/constraints.txt ."


@dataclass(frozen=True)
class Check:
    name: str
    result: str
    state: Literal["ok", "warning", "fault"] = "ok"  # a fault would fail a study
    advice: str = ""


def doctor(config: Config) -> dict[str, list[Check]]:
    """Returns the checks of each node, and of the run folder."""
    if config.executor == "ray" and not find_spec("ray"):
        raise InputError("Ray is not installed. Install it, or check this machine alone by --executor inline.")
    places = dict(_check_this_machine() if config.executor == "inline" else _check_nodes(config.address))
    return places | {"run folder": list(run_folder_checks(config.out or Path("results")))}


def _check_nodes(address: str | None) -> Iterator[tuple[str, list[Check]]]:
    with ray_session(cluster_address(address)):
        from cvrunner.cluster.ray_inspection import inspect_nodes  # only now is Ray's environment set

        nodes = inspect_nodes(try_training, INSPECTION_SECONDS)
    driver_versions = node_info().versions
    for number, node in enumerate(sorted(nodes, key=lambda each: (not each.is_driver, each.address)), 1):
        name = f"{number}. {getattr(node.info, 'host', node.address)}"
        yield name, list(node_checks(node.info, node.results, node.resources, driver_versions))
    if not any(node.results for node in nodes):
        advice = "Nothing could be tried. Start one, as with min_workers: 1, and repeat this."
        yield "cluster", [Check("workers", "none is running", "warning", advice)]


def _check_this_machine() -> Iterator[tuple[str, list[Check]]]:
    """Yields this machine's checks, on the one GPU that an inline study would use."""
    info, resources = node_info(), local_resources()
    try:
        *_, (step, _) = run_work(try_training, Request(), Node("inline", ["0"] if resources["GPU"] else []))
    except Exception as error:  # any of them is a finding
        step = error
    yield info.host, list(node_checks(info, [step], resources, info.versions))


def node_checks(
    info: Any, steps: list[Any], resources: Resources, driver_versions: Mapping[str, str]
) -> Iterator[Check]:
    """Yields the checks of one node, from its `NodeInfo` and its training steps. Each of those may be an error."""
    if isinstance(info, BaseException):
        yield Check("answers", _cause(info), "fault", "Look at this node's Ray logs, and at its firewall.")
        return
    if not steps:
        yield Check("role", "runs no tasks")
        return
    yield _versions_check(info.versions, driver_versions)
    yield from _driver_checks(info, int(resources.get("GPU", 0)))
    yield from (_training_check(step, bool(resources.get("GPU"))) for step in steps)
    memory = min(info.memory, resources.get("memory", info.memory))
    yield _free_space_check("memory", memory, MEMORY_GB, "", "Free some, or lower --batch-size.")
    advice = "Point CVRUNNER_NODE_CACHE on that node at a local disk with room for the decoded images."
    if info.scratch_error:
        yield Check("scratch disk", f"{info.scratch}: {info.scratch_error}", "fault", advice)
    else:
        yield _free_space_check("scratch disk", info.scratch_free, SCRATCH_GB, f" in {info.scratch}", advice)


def run_folder_checks(out: Path) -> Iterator[Check]:
    try:
        yield _free_space_check(
            "disk", free_bytes_if_writable(out), RUN_FOLDER_GB, f" for {out}", "Free some, or choose another --out."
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


def _versions_check(versions: Mapping[str, str], driver_versions: Mapping[str, str]) -> Check:
    if missing := [name for name in PACKAGES if name in driver_versions and name not in versions]:
        return Check("versions", f"lacks {truncated_list(missing)}", "fault", PINNING_ADVICE)
    # A wheel's CUDA may differ from node to node.
    on_node, on_driver = (
        {name: version.partition("+")[0].split(".") for name, version in each.items()}
        for each in (versions, driver_versions)
    )
    differing = [name for name in on_driver if on_node.get(name) != on_driver[name]]
    if not differing:
        return Check(
            "versions", ", ".join(f"{name} {versions[name]}" for name in ("python", "torch", "ray") if name in versions)
        )
    breaks = any(name in MUST_AGREE and on_node[name][:2] != on_driver[name][:2] for name in differing)
    result = truncated_list(f"{name} {versions[name]} (the driver has {driver_versions[name]})" for name in differing)
    return Check("versions", result, "fault" if breaks else "warning", PINNING_ADVICE)


def _driver_checks(info: NodeInfo, offered: int) -> Iterator[Check]:
    if info.unsupported_gpu:
        advice = f"{info.unsupported_gpu} Use `frozen: true`, or fine-tune on a machine with an NVIDIA GPU."
        yield Check("GPU", "not used, so fits run on the CPU", "warning", advice)
    if info.driver_error:
        yield Check("driver", info.driver_error, "warning", "Reinstall the NVIDIA driver, or reboot.")
    elif info.gpus and not offered:
        advice = (
            "If fits should use it: install a CUDA wheel of torch, and check CUDA_VISIBLE_DEVICES and Ray's --num-gpus."
        )
        yield Check("driver", f"{info.gpus[0].driver}, but the {info.gpus[0].name} is not offered", "warning", advice)
    elif info.gpus:
        yield Check("driver", f"{info.gpus[0].driver}, with {counted(len(info.gpus), 'GPU')}")


def _training_check(step: Any, on_gpu: bool) -> Check:
    if isinstance(step, TimeoutError):
        return Check(
            "training step", "not tried in time", "warning", "If a study holds the GPUs, repeat this after it."
        )
    if isinstance(step, TaskError):
        return Check("training step", "fails", "fault", str(step))
    if isinstance(step, BaseException):
        return Check(
            "training step", _cause(step), "fault", f"Check this node's packages and Ray logs. {PINNING_ADVICE}"
        )
    result = f"{step['device']} in {step['precision']}, loss {step['loss']:.2f}"
    if on_gpu and not step["gpu"]:
        advice = "Fits would train on its CPU. Give its container the GPU, or start Ray there without --num-gpus."
        return Check("training step", f"Ray offers a GPU that is not there; {result}", "fault", advice)
    return Check("training step", result)


def _free_space_check(name: str, free: float, limits: tuple[float, float], where: str, advice: str) -> Check:
    result = f"{free / 1e9:.1f} GB free{where}"
    if free / 1e9 >= limits[1]:
        return Check(name, result)
    return Check(name, result, "fault" if free / 1e9 < limits[0] else "warning", advice)


def _cause(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[-1][:200]}" if lines else "no answer in time"
