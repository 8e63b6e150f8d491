"""The machines of a run. Ray starts only when there is work for it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from cvrunner import work
from cvrunner.cluster.connection import caller_has_ray, cluster_address, connected, local_resources
from cvrunner.cluster.tasks import Request, Task, Work, describe_nodes, fit_request
from cvrunner.config import Config
from cvrunner.disk import store_bytes
from cvrunner.errors import InputError, RunError, counted
from cvrunner.estimate import fits_a_card, repays_compiling
from cvrunner.plan import Plan, PlannedFit, recipe_of
from cvrunner.progress import Progress, TaskProgress
from cvrunner.run_folder import RunFolder
from cvrunner.training.timing import Timing

if TYPE_CHECKING:
    from cvrunner.cluster.scheduler import Scheduler


def require_local_room(config: Config) -> None:
    """This machine will not grow, so a request that it cannot hold fails at once."""
    if cluster_address(config.address) is None and not caller_has_ray():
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
        self._timings: dict[str, Timing] = {}

    @cached_property
    def scheduler(self) -> "Scheduler":
        config, address = self._config, cluster_address(self._config.address)
        if borrowed := caller_has_ray():
            self._progress.say("Using the Ray that this program started.")
        else:
            self._progress.say(f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine.")
        self.enter_context(connected(address))
        from cvrunner.cluster.scheduler import Limits, scheduling

        limits = Limits(borrowed or bool(address), config.max_concurrent_fits, config.retries, 60 * config.wait_minutes)
        return self.enter_context(scheduling(self._folder.inputs.path(), limits, self._progress, self._tick))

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
        return self._ask("the check of a worker's hardware", work.inspect, request)

    def timings(self, plan: Plan) -> dict[str, Timing]:
        """Of each backbone, on a node that fits run on."""
        for name in plan.backbones:
            if name not in self._timings:
                self._progress.say(f"Timing a few steps of {name}.")
                settings = plan.backbones[name], recipe_of(plan.config), plan.precision, plan.config.frozen
                self._timings[name] = self._ask(f"the timing of {name}", partial(work.measure, *settings), self.request)
        return self._timings

    def pack(self, plan: Plan) -> None:
        """Shares each card among as many fits as its memory holds, if the config asks for that."""
        if self._config.pack_gpus and self.request.gpus and self.hardware["gpu"]:
            images = 2 * store_bytes(len(plan.images), self._config.image_size) * self._config.images_on_gpu
            sharing = fits_a_card(list(self.timings(plan).values()), images)
            # Rounded down to Ray's resolution, so that the shares never sum to more than a card.
            self.request = replace(self.request, gpus=10_000 // sharing / 10_000)
            self.hardware["each_fit"] = str(self.request)
            self._progress.say(f"Each card holds {counted(sharing, 'fit')}.")

    def compiled(self, plan: Plan, fits: list[PlannedFit]) -> set[str]:
        """The backbones to compile for these fits."""
        names = {fit.backbone for fit in fits}
        if self._config.compile == "never" or self._config.frozen:
            return set()
        if self._config.compile == "always":
            return names
        own = {name: [fit for fit in fits if fit.backbone == name] for name in names}
        return {name for name in names if repays_compiling(plan, own[name], self.timings(plan)[name], self.slots)}

    def _ask(self, title: str, question: Work, request: Request) -> Any:
        answers, state = [], TaskProgress(title, "check")
        self.scheduler.run([Task("check", state, request, lambda: question, lambda answer, _: answers.append(answer))])
        if state.error:
            raise RunError(f"A worker failed at {title}: {state.error}")
        return answers[-1]
