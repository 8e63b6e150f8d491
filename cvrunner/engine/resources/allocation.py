"""Decides how fits share the machines, and which are compiled, from their measured memory and time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from cvrunner.cluster.resources import Request, gpu_fraction
from cvrunner.core.phrases import counted
from cvrunner.core.progress import Progress
from cvrunner.engine.resources.estimate import repays_compiling
from cvrunner.engine.resources.machines import Machines
from cvrunner.engine.worker import ProfilingWork
from cvrunner.models import profiling
from cvrunner.models.profiling import Footprint, Timing
from cvrunner.plan.arms import Arm
from cvrunner.plan.plan import Plan, PlannedFit

USABLE_SHARE_OF_GPU, MOST_FITS_PER_GPU = 0.85, 4


class Allocation:
    def __init__(self, plan: Plan, machines: Machines, progress: Progress) -> None:
        self.plan, self.machines, self._progress = plan, machines, progress

    def request_of(self, arm: Arm) -> Request:
        """Returns what each of the arm's fits asks for."""
        if not arm.learner.uses_gpu:
            return Request()
        if arm.input.trains_backbone:
            return replace(self.machines.request(), ranks=arm.ranks)
        return self.machines.small_request()

    def allocate(self, fits: Sequence[PlannedFit], always_measure: bool = False) -> Footprint | None:
        """Settles how these fits share the machines. Returns the largest footprint, if one had to be measured."""
        if not any(fit.arm.input.backbone for fit in fits):
            self.machines.ask_for(self.machines.small_request())
        may_share = (len(fits) > 1 or bool(self.plan.searches)) and self._may_share_a_node(fits)
        if not (may_share or always_measure) or not (footprint := self._largest_footprint(fits)):
            return None
        if may_share:
            limit_by_memory(footprint, self.plan.config.pack_gpus, self.machines, self._progress)
        return footprint

    def _may_share_a_node(self, fits: Sequence[PlannedFit]) -> bool:
        config = self.plan.config
        if config.executor == "inline" or config.max_concurrent_fits == 1 or not _training_a_backbone(fits):
            return False
        request = self.machines.request()
        packs = bool(config.pack_gpus and request.gpus)
        return packs or any(request.slots([node]) > 1 for node in self.machines.nodes())

    def _largest_footprint(self, fits: Sequence[PlannedFit]) -> Footprint | None:
        plan, arms, compiled, measured = self.plan, _training_a_backbone(fits), self.arms_to_compile(fits), []
        for arm in arms:
            options = {"compile": arm.name in compiled, "cudnn_benchmark": plan.config.cudnn_benchmark}
            if workload := arm.input.workload(arm.learner, arm.profiling_job(plan.precision, **options)):
                work = ProfilingWork(profiling.measure_footprint, workload)
                title, request = f"the memory of {arm.name}", self.machines.request()
                measured.append(self.machines.ask(title, work, request, arm.learner.modules))
        if not measured:
            return None
        on_gpu = max(each.gpu_memory for each in measured)
        if on_gpu and plan.config.images_on_gpu:  # each fit has its own copy, for training and for evaluation
            on_gpu += 2 * max(arm.input.working_copy(len(plan.images))[1] for arm in arms)
        return Footprint(max(each.memory for each in measured), on_gpu, measured[0].gpu_capacity)

    @cached_property
    def timings(self) -> dict[str, Timing]:
        """Each arm is timed once, on a node that fits run on."""
        timings = {arm.name: Timing(0, 0, False) for arm in self.plan.arms}
        for arm in self.plan.arms:
            if workload := arm.input.workload(arm.learner, arm.profiling_job(self.plan.precision)):
                self._progress.say(f"Timing a few steps of {arm.name}.")
                request = self.machines.request() if arm.input.backbone else self.machines.small_request()
                work = ProfilingWork(profiling.time_steps, workload)
                alone = self.machines.ask(f"the timing of {arm.name}", work, request, arm.learner.modules)
                # This leaves out the time in which ranks exchange their gradients.
                timings[arm.name] = Timing(alone.train / arm.ranks, alone.evaluate / arm.ranks, alone.on_gpu)
        return timings

    def arms_to_compile(self, fits: Sequence[PlannedFit]) -> set[str]:
        def is_compiled(arm: Arm) -> bool:
            if not arm.may_be_compiled:
                return False
            if self.plan.config.compile != "auto":
                return self.plan.config.compile == "always"
            own = [fit for fit in fits if fit.arm is arm]
            return repays_compiling(self.plan, own, self.timings[arm.name], self.machines.slots())

        return {arm.name for arm in _training_a_backbone(fits) if is_compiled(arm)}


def _training_a_backbone(fits: Sequence[PlannedFit]) -> list[Arm]:
    return list({fit.arm.name: fit.arm for fit in fits if fit.arm.input.trains_backbone}.values())


def limit_by_memory(footprint: Footprint, pack: bool, machines: Machines, progress: Progress) -> None:
    """Narrows what each fit asks for. The threads stay, because they decide a fit's rounding."""
    request = machines.request()
    if footprint.gpu_capacity:
        room = int(max(1, USABLE_SHARE_OF_GPU * footprint.gpu_capacity // footprint.gpu_memory))
        sharing = min(room, MOST_FITS_PER_GPU if pack else request.tasks_per_gpu)
        if pack or sharing < request.tasks_per_gpu:
            request = replace(request, gpus=gpu_fraction(sharing))
            progress.say(f"Each GPU holds {counted(sharing, 'fit')} of {footprint.gpu_memory / 1e9:.1f} GB.")
    nodes = [node for node in machines.nodes() if request.slots([node]) and node.get("memory")]
    most = max((node["memory"] for node in nodes), default=footprint.memory)
    # One that seems too large for every node is still tried, alone.
    bounded = replace(request, memory=int(min(footprint.memory, most)))
    if bounded.slots(nodes) < request.slots(nodes):
        request = bounded
        idle = "" if request.gpus else " A larger --cpus-per-fit would use the idle cores."
        progress.say(
            f"A fit needs about {footprint.memory / 1e9:.1f} GB, so {request.slots(nodes)} can run at once.{idle}"
        )
    if footprint.memory > most:
        progress.say(f"Warning: a fit may need more than the {most / 1e9:.1f} GB that are free. See --batch-size.")
    machines.ask_for(request)
