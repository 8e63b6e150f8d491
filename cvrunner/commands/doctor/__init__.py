"""`cvrunner doctor`: checks that every node could take part in a study."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from cvrunner.cluster.node import Node, run_work
from cvrunner.cluster.node_info import node_info
from cvrunner.cluster.ray_connection import cluster_address, ray_session
from cvrunner.cluster.resources import Request, local_resources
from cvrunner.commands.doctor.checks import Check, node_checks, run_folder_checks
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError
from cvrunner.engine.worker import try_training

SURVEY_SECONDS = 50
NO_WORKER = Check(
    "workers",
    "none is running",
    "warning",
    "Nothing could be tried. Start one, as with min_workers: 1, and repeat this.",
)


def doctor(config: Config) -> dict[str, list[Check]]:
    """The checks of each place."""
    if config.executor == "ray" and not find_spec("ray"):
        raise InputError("Ray is not installed. Install it, or check this machine alone by --executor inline.")
    places = dict(_this_machine() if config.executor == "inline" else _nodes(config.address))
    return places | {"run folder": list(run_folder_checks(config.out or Path("results")))}


def _nodes(address: str | None) -> Iterator[tuple[str, list[Check]]]:
    with ray_session(cluster_address(address)):
        from cvrunner.cluster.ray_inspection import inspect_nodes  # only now is Ray's environment set

        nodes = inspect_nodes(try_training, SURVEY_SECONDS)
    here = node_info().versions
    for number, node in enumerate(sorted(nodes, key=lambda each: (not each.is_driver, each.address)), 1):
        name = f"{number}. {getattr(node.info, 'host', node.address)}"
        yield name, list(node_checks(node.info, node.results, node.resources, here))
    if not any(node.results for node in nodes):
        yield "cluster", [NO_WORKER]


def _this_machine() -> Iterator[tuple[str, list[Check]]]:
    """With the one card that an inline study would use."""
    facts, resources = node_info(), local_resources()
    try:
        *_, (answer, _) = run_work(try_training, Request(), Node("inline", ["0"] if resources["GPU"] else []))
    except Exception as error:  # any of them is a finding
        answer = error
    yield facts.host, list(node_checks(facts, [answer], resources, facts.versions))
