"""The optional speed-ups that are chosen from timed steps."""

from functools import partial

from cvrunner.core.progress import Progress
from cvrunner.engine.estimate import repays_compiling
from cvrunner.engine.machines import Machines
from cvrunner.engine.on_node import measure_bag_steps, measure_steps
from cvrunner.models.dummy_training import job_without_images
from cvrunner.models.timing import Timing
from cvrunner.plan.plan import Plan, PlannedFit


class SpeedUps:
    def __init__(self, plan: Plan, machines: Machines, progress: Progress) -> None:
        self._plan, self._machines, self._progress = plan, machines, progress
        self._timings: dict[str, Timing] = {}

    def timings(self) -> dict[str, Timing]:
        """Of each arm, on a node that fits run on. They are taken once."""
        plan = self._plan
        for arm in (arm for arm in plan.arms if arm.name not in self._timings):
            if arm.has_bags and arm.is_frozen:  # nothing is embedded
                self._timings[arm.name] = Timing(0, 0, False)
                continue
            self._progress.say(f"Timing a few steps of {arm.name}.")
            job = job_without_images(plan.backbones[arm.name], arm.recipe, plan.precision_of(arm))
            steps, request = partial(measure_steps, job, not arm.is_frozen), self._machines.request()
            if arm.has_bags:
                steps, request = (
                    partial(measure_bag_steps, job, plan.bag_sizes(arm).mean()),
                    self._machines.small_request(),
                )
            self._timings[arm.name] = self._machines.ask(f"the timing of {arm.name}", steps, request)
        return self._timings

    def arms_to_compile(self, fits: list[PlannedFit]) -> set[str]:
        names, when = {fit.arm.name for fit in fits if fit.arm.is_fine_tuned}, self._plan.config.compile
        if when != "auto":
            return names if when == "always" else set()
        own = {name: [fit for fit in fits if fit.arm.name == name] for name in names}
        return {
            name
            for name in names
            if repays_compiling(self._plan, own[name], self.timings()[name], self._machines.slots())
        }
