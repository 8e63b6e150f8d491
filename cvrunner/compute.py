"""The machines of a run. Ray starts only when there is work for it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cvrunner import work
from cvrunner.cluster.connection import cluster_address, connected, local_resources
from cvrunner.cluster.tasks import Request, Task, describe_nodes, fit_request
from cvrunner.config import Config
from cvrunner.errors import InputError, RunError
from cvrunner.progress import Progress, TaskProgress
from cvrunner.run_folder import RunFolder

if TYPE_CHECKING:
    from cvrunner.cluster.scheduler import Scheduler


def require_local_room(config: Config) -> None:
    """This machine will not grow, so a request that it cannot hold fails at once."""
    if cluster_address(config.address) is None:
        nodes = [local_resources()]
        request = fit_request(nodes, 1, config.cpus_per_fit, config.gpus_per_fit)
        if not request.slots(nodes):
            raise InputError(
                f"Each fit asks for {request}, but there is {describe_nodes(nodes)}. "
                "Lower --cpus-per-fit or --gpus-per-fit, or give a cluster's --address."
            )
        if config.precision == "fp16" and not request.gpus:
            raise InputError("`precision: fp16` needs a GPU. Use auto, fp32 or bf16.")


class Compute(ExitStack):
    def __init__(
        self, config: Config, fits: int, folder: RunFolder, progress: Progress, tick: Callable[[], None]
    ) -> None:
        super().__init__()
        self._config, self._fits, self._folder, self._progress, self._tick = config, fits, folder, progress, tick

    @cached_property
    def scheduler(self) -> "Scheduler":
        config, address = self._config, cluster_address(self._config.address)
        self._progress.say(f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine.")
        self.enter_context(connected(address))
        from cvrunner.cluster.scheduler import Limits, scheduling

        limits = Limits(bool(address), config.max_concurrent_fits, config.retries, 60 * config.wait_minutes)
        return self.enter_context(scheduling(self._folder.inputs, limits, self._progress, self._tick))

    @cached_property
    def request(self) -> Request:
        config = self._config
        if config.gpus_per_fit is None and not Request().slots(self.scheduler.nodes()):
            # A cluster at zero workers: only a worker can show whether its kind has GPUs.
            self._inspect(Request())
        return fit_request(self.scheduler.nodes(), self._fits, config.cpus_per_fit, config.gpus_per_fit)

    @property
    def slots(self) -> int:
        slots = max(self.request.slots(self.scheduler.nodes()), 1)
        return min(slots, self._config.max_concurrent_fits or slots)

    @cached_property
    def hardware(self) -> dict[str, Any]:
        """Of a node that fits run on."""
        found = self._inspect(self.request)
        if self.request.gpus and not found["gpu"]:
            self._progress.say("Warning: Ray gives each fit a GPU, but torch finds none there, so fits run on the CPU.")
        return found | {"nodes": describe_nodes(self.scheduler.nodes()), "each_fit": str(self.request)}

    def _inspect(self, request: Request) -> dict[str, Any]:
        found: dict[str, Any] = {}
        state = TaskProgress("the check of a worker's hardware", "check")
        self.scheduler.run([Task("check", state, request, lambda: work.inspect, lambda facts, _: found.update(facts))])
        if state.error:
            raise RunError(f"A worker cannot run cvrunner: {state.error}")
        return found
