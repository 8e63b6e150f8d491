"""The speed-ups that are chosen from timed steps. A GPU's timings are given here, since there may be no GPU."""

from contextlib import nullcontext

import pytest

from cvrunner.cluster.inline import InlineExecutor
from cvrunner.models.profiling import Footprint, Timing
from tests.studies import fit_facts, patients_csv, run_tiny

pytestmark = pytest.mark.slow


def time_as(monkeypatch, timing):
    monkeypatch.setattr("cvrunner.models.profiling.time_steps", lambda *_: timing)


def test_a_plan_that_would_not_repay_compiling_is_not_compiled(cohort, original, tmp_path):
    assert "Timing a few steps of test_resnet." in run_tiny(cohort, tmp_path, compile="auto").lines
    assert {fit["compiled"] for fit in fit_facts(tmp_path).values()} == {False}
    assert patients_csv(tmp_path) == patients_csv(original)


@pytest.mark.parametrize(
    ("when", "seconds", "compiled"),
    [("auto", 0.01, False), ("auto", 100, True), ("never", 100, False), ("always", 0.01, True)],
)
def test_on_a_gpu_the_timed_steps_decide_what_is_compiled(cohort, tmp_path, monkeypatch, when, seconds, compiled):
    time_as(monkeypatch, Timing(seconds, 0, True))
    used = []
    monkeypatch.setattr(
        "cvrunner.models.training.compiled_forward", lambda _: used.append(1) or (lambda net, x: net(x))
    )
    run_tiny(cohort, tmp_path, "fixed-split", compile=when, epochs=1)
    assert ([fit["compiled"] for fit in fit_facts(tmp_path).values()], bool(used)) == ([compiled], compiled)


@pytest.mark.parametrize(
    ("pack", "resident", "gigabytes", "share"),
    [(False, False, 6, 1), (True, False, 6.7999, 0.3333), (True, True, 6.7999, 0.5)],
)
def test_packing_gives_each_fit_the_share_of_a_gpu_that_it_needs(
    cohort, tmp_path, monkeypatch, pack, resident, gigabytes, share
):
    asked = set()

    class WithAGpu(InlineExecutor):
        def nodes(self):
            return [{"CPU": 8, "GPU": 1}]

        def run(self, tasks):
            asked.update((task.status.kind, task.request.gpus) for task in tasks if task.status.kind != "check")
            super().run(tasks)

    def with_a_gpu(config, inputs, progress, tick):
        return nullcontext(WithAGpu(progress, tick))

    monkeypatch.setattr("cvrunner.commands.run_study.open_executor", with_a_gpu)
    monkeypatch.setattr(
        "cvrunner.engine.resources.machines.inspect_hardware", lambda _: [{"gpu": "a GPU", "precision": "fp32"}]
    )
    # 85 % of 24 GB is 20.4. The decoded images would take 0.9 MB of the GPU.
    monkeypatch.setattr("cvrunner.models.profiling.measure_footprint", lambda *_: Footprint(1, gigabytes * 1e9, 24e9))
    settings = {"pack_gpus": pack, "images_on_gpu": resident, "schedule": "cosine"}
    run_tiny(cohort, tmp_path, executor="ray", epochs=1, **settings)
    assert asked == {("fit", share), ("fold", 0)}
