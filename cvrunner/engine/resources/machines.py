"""The machines of a run, and what each fit asks of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cvrunner.cluster.inline import InlineExecutor
from cvrunner.cluster.ray_connection import caller_has_ray, cluster_address, ray_session
from cvrunner.cluster.resources import (
    Request,
    Resources,
    describe_nodes,
    fit_request,
    gpu_fraction,
    local_resources,
    ranks_for,
)
from cvrunner.cluster.tasks import Executor, Task, Work
from cvrunner.config.config import Config
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.gpus import unused_gpu_warning
from cvrunner.core.progress import Progress, TaskState
from cvrunner.engine.worker import inspect_hardware

SMALL_FITS_PER_GPU = 4


def require_local_resources(config: Config) -> None:
    """This machine will not grow, so a request that it cannot hold fails at once."""
    if config.executor == "ray" and (cluster_address(config.address) or caller_has_ray()):
        return
    nodes, ranks = [local_resources()], ranks_for(config.gpus_per_fit)
    if ranks > 1 and config.executor == "inline":
        raise InputError("A fit on several GPUs has a process for each, so it cannot run under `executor: inline`.")
    request = replace(fit_request(nodes, 1, config.cpus_per_fit, config.gpus_per_fit), ranks=ranks)
    if not request.slots(nodes):
        raise InputError(
            f"Each fit asks for {request}, but there is {describe_nodes(nodes)}. "
            "Lower --cpus-per-fit or --gpus-per-fit, or give a cluster's --address."
        )
    if any(each.precision == "fp16" for each in (config, *config.arms)) and not request.gpus:
        raise InputError("`precision: fp16` needs a GPU. Use auto, fp32 or bf16.")


@contextmanager
def open_executor(config: Config, inputs: Path, progress: Progress, tick: Callable[[], None]) -> Iterator[Executor]:
    """Yields the config's executor. `inputs` is the folder of the driver's files that tasks may ask for."""
    is_local = config.executor == "inline" or not (cluster_address(config.address) or caller_has_ray())
    if is_local and config.gpus_per_fit is None and (warning := unused_gpu_warning()):
        progress.say(warning)
    if config.executor == "inline":
        progress.say("Running in this process, one task at a time.")
        yield InlineExecutor(progress, tick)
        return
    if not find_spec("ray"):
        raise InputError("Ray is not installed. Install it, or run without it by --executor inline.")
    address, borrowed = cluster_address(config.address), caller_has_ray()
    if borrowed:
        progress.say("Using the Ray that this program started.")
    else:
        progress.say(f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine.")
    with ray_session(address):
        from cvrunner.cluster.ray_executor import (  # only now is Ray's environment set
            ExecutorOptions,
            ray_executor,
        )

        limits = ExecutorOptions(
            borrowed or bool(address), config.max_concurrent_fits, config.retries, 60 * config.wait_minutes
        )
        with ray_executor(inputs, limits, progress, tick) as executor:
            yield executor


class Machines(ExitStack):
    """Each method starts the executor if it is not yet running, so a command with no work never starts one."""

    def __init__(
        self, config: Config, fits: int, opening: AbstractContextManager[Executor], progress: Progress
    ) -> None:
        super().__init__()
        self._config, self._fits, self._opening, self._progress = config, fits, opening, progress
        self._executor: Executor | None = None
        self._request: Request | None = None
        self._hardware: dict[str, Any] | None = None

    def _started(self) -> Executor:
        self._executor = self._executor or self.enter_context(self._opening)
        return self._executor

    def run(self, tasks: Sequence[Task]) -> None:
        self._started().run(tasks)

    def ask(self, title: str, question: Work, request: Request, modules: frozenset[str] = frozenset()) -> Any:
        """Runs `question` on a node that holds the request, and returns the last thing that it yields."""
        answers, status = [], TaskState(title, "check")
        task = Task("check", status, request, lambda: question, lambda answer, _: answers.append(answer))
        self.run([replace(task, pickle_by_value=modules)])
        if status.error:
            raise RunError(f"A worker failed at {title}: {status.error}")
        return answers[-1]

    def request(self) -> Request:
        """Returns what each rank of a fit asks for. Both executors agree on it, as threads change the rounding."""
        if self._request is None:
            config, executor = self._config, self._started()
            if config.gpus_per_fit is None and not Request().slots(executor.nodes()):
                # A cluster at zero workers: only a worker can show whether its kind has GPUs.
                self._inspect(Request())
            self._request = fit_request(executor.nodes(), self._fits, config.cpus_per_fit, config.gpus_per_fit)
        return self._request

    def small_request(self) -> Request:
        """Returns what a small network asks for, which is one thread and part of a GPU unless the user says more."""
        config, gpus = self._config, self._config.gpus_per_fit or self.request().gpus
        shared = gpu_fraction(SMALL_FITS_PER_GPU) if gpus else 0
        is_given = config.gpus_per_fit is not None and config.gpus_per_fit <= 1
        return Request(config.cpus_per_fit or 1, gpus if is_given else shared)

    def ask_for(self, request: Request) -> None:
        """Makes this the request of each fit from now on."""
        self._request = request

    def nodes(self) -> list[Resources]:
        return self._started().nodes()

    def slots(self) -> int:
        """Returns how many fits run at once."""
        if self._config.executor == "inline":
            return 1
        slots = max(self.request().slots(self._started().nodes()) // ranks_for(self._config.gpus_per_fit), 1)
        return min(slots, self._config.max_concurrent_fits or slots)

    def hardware(self) -> dict[str, Any]:
        """Returns the hardware of a node that fits run on."""
        if self._hardware is None:
            self._hardware = self._inspect(self.request())
            if self.request().gpus and not self._hardware["gpu"]:
                self._progress.say(
                    "Warning: Ray offers GPUs on a node that has no NVIDIA driver, so fits run on its CPU."
                )
        return self._hardware | {"nodes": describe_nodes(self._started().nodes()), "each_fit": str(self.request())}

    def _inspect(self, request: Request) -> dict[str, Any]:
        return self.ask("the check of a worker's hardware", inspect_hardware, request)
