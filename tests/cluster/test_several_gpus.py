"""Fits on several logical GPUs, as real processes that meet over gloo on a cluster of two nodes."""

import os
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest

import cvrunner
from cvrunner.cluster.ray_connection import ray_session
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import TaskState
from tests.cluster.clusters import add_worker, cluster_of, end, still_running
from tests.cluster.gates import fits_wait_while
from tests.scans import STUDY, VOLUME, scan_table
from tests.studies import Transcript, fit_facts, patients_csv, run_tiny, wait_until

pytestmark = pytest.mark.slow

# The network has neither batch normalisation nor dropout. Three ranks leave one without rows in a short last batch.
SETTINGS = {"backbones": ["test_convnext"], "precision": "fp32", "epochs": 3, "design": "fixed-split", "batch_size": 10}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("nodes")) as cluster:
        for _ in range(2):
            add_worker(cluster, 4, 2)
        yield cluster.address


def ranks_of(name=""):
    children = still_running(psutil.Process().children(recursive=True))
    return [child for child in children if "".join(child.cmdline()[:1]).startswith(f"ray::{name}")]


def test_three_ranks_equal_one_process_and_resume_when_one_is_killed(cohort, address, tmp_path):
    run_tiny(cohort, tmp_path / "alone", **SETTINGS)
    shared = SETTINGS | {"executor": "ray", "address": address, "gpus_per_fit": 3}
    run_tiny(cohort, tmp_path / "unbroken", **shared)
    alone, together = (cvrunner.load_run(tmp_path / name).patients for name in ("alone", "unbroken"))
    assert together["probability"].tolist() == pytest.approx(alone["probability"].tolist(), abs=1e-3)
    (one,), (three,) = (fit_facts(tmp_path / name).values() for name in ("alone", "unbroken"))
    for key in ("train_loss", "validation_loss"):
        assert [each[key] for each in three["history"]] == pytest.approx([each[key] for each in one["history"]], 1e-3)
    assert three["ranks"] == 3 and three["history"][-1]["train_loss"] < three["history"][0]["train_loss"]
    assert "in 3 parts on 3 GPUs" in (tmp_path / "unbroken/run.json").read_text()

    out, first_ranks, nodes = tmp_path / "broken", [], set()

    class Killing(Transcript):
        def changed(self, task=None):
            if not first_ranks and (held := list(out.glob("scratch/checkpoints/*/seal.json"))):
                first_ranks.extend(ranks_of(held[0].parent.name))
                nodes.update(rank.ppid() for rank in first_ranks)
                # gloo's store lives in the first rank, so this is one of the others.
                end([max(first_ranks, key=lambda rank: -len(rank.net_connections()))])
                (tmp_path / "killed").touch()

    with fits_wait_while(lambda: not (tmp_path / "killed").exists()):
        progress = run_tiny(cohort, out, progress=Killing(), **shared)
    assert len(first_ranks) == 3 and len(nodes) == 2
    assert sum("again: its worker or node was lost" in line for line in progress.lines) == 1
    assert [fit["resumed_at_epoch"] for fit in fit_facts(out).values()] == [1]
    assert patients_csv(out) == patients_csv(tmp_path / "unbroken")
    wait_until(lambda: not still_running(first_ranks) and not ranks_of("GpuActor"), 60)


def test_scans_reach_nodes_without_a_shared_disk_and_train_on_two_gpus(address, tmp_path):
    scan_table(tmp_path)
    settings = STUDY | {"arms": [VOLUME | {"epochs": 1}], "executor": "ray", "address": address}
    runs = [cvrunner.fixed_split(tmp_path / "scans.csv", tmp_path / f"{n}", gpus_per_fit=n, **settings) for n in (1, 2)]
    (alone,), (shared,) = (fit_facts(run.path).values() for run in runs)
    # Of two ranks on one node, either may be the one that fetches, and only the first reports.
    assert {name.partition("-")[0] for name in alone["fetched"]} == {"images", "weights"}
    assert shared["ranks"] == 2 and runs[1].patients["probability"].notna().all()


@contextmanager
def executor_on(address, folder, progress):
    with ray_session(address):
        import ray

        from cvrunner.cluster.ray_executor import ExecutorOptions, ray_executor

        wait_until(lambda: ray.available_resources().get("GPU") == 4, 60)
        with ray_executor(folder, ExecutorOptions(True, None, 0, 240), progress, lambda: None) as executor:
            yield executor


def task_of(name, request, work, answers, after=()):
    receive = lambda event, where: answers.update({name: (event, where)})  # noqa: E731
    return Task(name, TaskState(name, "fit"), request, lambda: work, receive, frozenset(after))


def test_fits_of_several_sizes_share_the_cluster_and_a_ranks_error_fails_only_its_own(address, tmp_path):
    def count_ranks(node):
        import torch

        total = torch.ones(1)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(total)
        yield total.item()

    def fail_in_the_last(node):
        import torch

        if torch.distributed.get_rank():
            raise TaskError("The last rank failed.")
        torch.distributed.barrier()
        yield

    answers, sizes = {}, {"a": 3, "b": 2, "c": 1, "d": 4, "e": 1}
    # The idle worker of `c` must give up its GPU to `d`, which `e` is waiting for.
    after = {"d": "c", "e": "d"}
    tasks = [
        task_of(name, Request(1, 1, ranks=ranks), count_ranks, answers, after.get(name, ()))
        for name, ranks in sizes.items()
    ]
    tasks.append(task_of("failing", Request(1, 1, ranks=2), fail_in_the_last, answers))
    with executor_on(address, tmp_path, Transcript()) as executor:
        executor.run(tasks)
    assert {name: event for name, (event, _) in answers.items()} == sizes
    assert tasks[-1].status.error == "The last rank failed."


def test_five_quarter_gpu_fits_use_all_four_gpus(address, tmp_path):
    def wait_for_all(node):
        (tmp_path / f"began-{os.getpid()}").touch()
        while len(list(tmp_path.glob("began-*"))) < 5:
            time.sleep(0.1)
        yield "met"

    answers = {}
    with executor_on(address, tmp_path, Transcript()) as executor:
        executor.run([task_of(str(number), Request(1, 0.25), wait_for_all, answers) for number in range(5)])
    load = Counter((where["node"], *where["gpus"]) for _, where in answers.values())
    assert sorted(load.values()) == [1, 1, 1, 2]
