"""Placement and faults on a cluster of several nodes. Every run must end as an unbroken local one does."""

import json
import os
import shutil
import signal
from collections import Counter
from contextlib import suppress
from itertools import combinations

import psutil
import pytest

import cvrunner
from cvrunner.cluster.ray_connection import patch_environment, ray_session
from cvrunner.cluster.resources import Request
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import GpuOutOfMemory, RunError
from cvrunner.core.progress import TaskState
from tests.cluster.clusters import add_worker, cluster_of, end, remove_worker, still_running
from tests.cluster.drivers import OLD_DRIVER, stand_in_driver
from tests.cluster.gates import fits_wait_while
from tests.studies import TINY, Transcript, fit_facts, invoke, patients_csv, run_tiny, start_python, wait_until

pytestmark = pytest.mark.slow

# Three fits
SETTINGS = {"epochs": 3, "schedule": "cosine", "executor": "ray"}


@pytest.fixture(scope="module")
def unbroken(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run_tiny(cohort, out, **SETTINGS | {"executor": "inline"})
    return patients_csv(out)


@pytest.fixture(scope="module")
def node_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def cluster(unbroken, node_cache):
    with cluster_of(node_cache) as started:
        yield started


@pytest.fixture
def workers(cluster):
    """Adds a worker node for one test."""
    yield lambda cpus, gpus: add_worker(cluster, cpus, gpus)
    for node in list(cluster.worker_nodes):
        remove_worker(cluster, node)


class Watching(Transcript):
    """Calls `look` whenever the executor polls."""

    def __init__(self, look):
        super().__init__()
        self.look = look

    def changed(self, task=None):
        self.look()


def checkpoints(out):
    return [seal.parent for seal in out.glob("scratch/checkpoints/*/seal.json")]


def overlapping(fits):
    return [(a, b) for a, b in combinations(fits, 2) if a["started"] < b["ended"] and b["started"] < a["ended"]]


def test_a_cluster_that_never_grows_is_given_up_on(cohort, cluster, tmp_path):
    progress = Transcript()
    with pytest.raises(RunError, match=r"Gave up after .* a node with 1 CPU and 1 GPU free; the cluster has 1 node"):
        run_tiny(
            cohort, tmp_path, progress=progress, address=cluster.address, gpus_per_fit=1, wait_minutes=0.03, **SETTINGS
        )
    assert any(line.startswith("Waiting up to 2 s for a node with 1 CPU and 1 GPU") for line in progress.lines)


def test_doctor_tries_every_gpu_of_every_node(cluster, workers, tmp_path, monkeypatch):
    monkeypatch.setattr("cvrunner.commands.doctor.INSPECTION_SECONDS", 200)
    assert "workers (cluster): Nothing could be tried" in invoke("doctor", "--address", cluster.address).output
    workers(1, 0)
    with patch_environment({"PATH": stand_in_driver(tmp_path, OLD_DRIVER)}):
        workers(1, 2)
    result = invoke("doctor", "--address", cluster.address, "--out", tmp_path)
    steps = sorted(
        line.split("training step")[1].split()[0] for line in result.output.splitlines() if "  training step" in line
    )
    assert (result.exit_code, steps) == (1, ["fault", "fault", "ok"]), result
    assert "runs no tasks" in result.output
    assert "NVIDIA A100 under driver 550.54.15" in result.output


def test_a_cluster_grows_from_zero_and_survives_a_removed_node(
    cohort, cluster, workers, unbroken, node_cache, tmp_path
):
    nodes = []

    class Autoscaler(Transcript):
        def say(self, line):
            super().say(line)
            if line.startswith("Waiting") and not nodes:
                nodes.append(workers(1, 1))

        def changed(self, task=None):
            if len(nodes) == 1 and fit_facts(tmp_path) and checkpoints(tmp_path):
                remove_worker(cluster, nodes[0])
                (tmp_path / "removed").touch()
                nodes.append(workers(1, 1))

    with fits_wait_while(lambda: (tmp_path / "fits").exists() and not (tmp_path / "removed").exists()):
        progress = run_tiny(cohort, tmp_path, progress=Autoscaler(), address=cluster.address, **SETTINGS)
    fits = fit_facts(tmp_path).values()
    assert patients_csv(tmp_path) == unbroken
    assert any("again: its worker or node was lost" in line for line in progress.lines)
    assert all(fit["gpus"] == ["0"] for fit in fits)
    assert [fit["node"] for fit in fits if fit["resumed_at_epoch"]] == [nodes[1].node_id]
    assert {fit["node"] for fit in fits} == {node.node_id for node in nodes}
    assert not list(node_cache.glob(f"cvrunner-{nodes[1].node_id[:16]}*"))


def test_half_gpus_pack_and_a_joining_node_gets_work(cohort, cluster, workers, tmp_path):
    nodes = [workers(2, 1)]

    def join_once_training():
        if checkpoints(tmp_path) and len(nodes) == 1:
            nodes.append(workers(1, 1))
        if len(checkpoints(tmp_path)) == 3:
            (tmp_path / "all began").touch()

    settings = SETTINGS | {"gpus_per_fit": 0.5}
    with fits_wait_while(lambda: not (tmp_path / "all began").exists()):
        run_tiny(cohort, tmp_path, progress=Watching(join_once_training), address=cluster.address, **settings)
    fits = fit_facts(tmp_path).values()
    assert {fit["node"] for fit in fits} == {node.node_id for node in nodes}
    assert {a["node"] for a, b in overlapping(fits) if a["node"] == b["node"]} == {nodes[0].node_id}
    transfers = Counter((fit["node"], name) for fit in fits for name in fit["fetched"])
    assert list(transfers.values()) == [1] * 4  # the images and the weights, to each of two nodes


def test_whole_gpus_are_not_shared_and_a_killed_worker_is_replaced(cohort, cluster, workers, unbroken, tmp_path):
    workers(3, 2)
    killed = []

    def kill_after_a_checkpoint():
        if len(held := checkpoints(tmp_path)) == 2 and not killed:
            children = still_running(psutil.Process().children(recursive=True))
            killed.extend(child for child in children if child.cmdline()[0].strip() == f"ray::{held[0].name}")
            end(killed)
        if any(task.losses for task in progress.tasks_in_state("running")):
            (tmp_path / "replaced").touch()

    progress = Watching(kill_after_a_checkpoint)
    with fits_wait_while(lambda: not (tmp_path / "replaced").exists()):
        run_tiny(cohort, tmp_path, progress=progress, address=cluster.address, **SETTINGS)
    fits = fit_facts(tmp_path).values()
    assert patients_csv(tmp_path) == unbroken
    assert sum(fit["resumed_at_epoch"] > 0 for fit in fits) == len(killed) == 1
    assert overlapping(fits)
    assert all(a["gpus"] != b["gpus"] for a, b in overlapping(fits))
    assert len({(fit["pid"], *fit["gpus"]) for fit in fits}) == len({fit["pid"] for fit in fits})


def test_a_searched_folds_members_go_before_other_folds_trials(cohort, cluster, workers, tmp_path):
    node, started = workers(1, 1), []

    def note(task):
        if task.state == "running" and task.kind in ("rung", "fit") and task not in started:
            started.append(task)

    search = {"trials": 2, "grace_epochs": 1, "learning_rate": [1e-3, 1e-2]}
    run_tiny(
        cohort, tmp_path, progress=Transcript(note), address=cluster.address, search=search, epochs=3, executor="ray"
    )
    kinds, fits = [task.kind for task in started], fit_facts(tmp_path).values()
    assert "rung" in kinds[kinds.index("fit") :]
    assert [(fit["node"], fit["gpus"]) for fit in fits] == [(node.node_id, ["0"])] * 6
    assert len({fit["pid"] for fit in fits}) == 1


def start_study(cohort, tmp_path, **environment):
    """As a command of its own, whose fits never get past their first checkpoint."""
    (tmp_path / "config.yaml").write_text(json.dumps(TINY | SETTINGS))
    flags = ["--config", tmp_path / "config.yaml", "--data", cohort, "--out", tmp_path / "run"]
    return start_python("-m", "tests.cluster.gates", "cv", *flags, **environment)


def test_a_killed_driver_and_a_truncated_checkpoint_lose_nothing(cohort, cluster, workers, unbroken, tmp_path):
    workers(1, 0)
    as_a_submitted_job = {"RAY_ADDRESS": cluster.address, "RAY_JOB_CONFIG_JSON_ENV_VAR": '{"runtime_env": {}}'}
    out, driver = tmp_path / "run", start_study(cohort, tmp_path, **as_a_submitted_job)

    try:
        key = wait_until(lambda: checkpoints(out))[0].name
        assert invoke("status", out).output.startswith("running")
    finally:
        driver.kill()
        driver.communicate()
    assert invoke("status", out).output.startswith("dead")
    damaged = shutil.copytree(out, tmp_path / "damaged")
    os.truncate(damaged / "scratch/checkpoints" / key / "state.pt", 1000)

    import ray

    with ray_session(cluster.address):  # as a program that has a Ray of its own
        for folder in (out, damaged):
            cvrunner.cross_validate(cohort, folder, **TINY | SETTINGS)
            assert ray.is_initialized()
            assert patients_csv(folder) == unbroken
            assert not checkpoints(folder)
    assert fit_facts(damaged)[key]["resumed_at_epoch"] == 0 < fit_facts(out)[key]["resumed_at_epoch"]


def test_out_of_memory_kills_are_not_retried_for_ever(cohort, tmp_path):
    # At this threshold Ray takes any node for full.
    driver = start_study(cohort, tmp_path, RAY_memory_usage_threshold="0.001", RAY_min_memory_free_bytes="-1")
    try:
        output, _ = driver.communicate(timeout=300)
    finally:
        end([driver])
    assert driver.returncode == 1
    assert "gave up after 4 attempts: its node ran out of memory" in output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "a scheduler"])
def test_a_stopped_command_leaves_no_process_and_carries_on_later(cohort, unbroken, tmp_path, stop):
    # A temporary folder as long as this one would overflow the paths of Ray's sockets.
    driver, children = start_study(cohort, tmp_path, TMPDIR=str(tmp_path)), []
    try:
        wait_until(lambda: checkpoints(tmp_path / "run"))
        children = driver.children(recursive=True)
        (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)
        # At its time limit, SLURM signals every process of the job.
        for child in still_running(children) if stop == signal.SIGTERM else ():
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        output, _ = driver.communicate(timeout=120)
        wait_until(lambda: not still_running(children), 60)
    finally:
        end([driver, *children])
    assert (driver.returncode, output.splitlines()[-1]) == (130, "Stopped. Repeat the command to carry on.")
    assert invoke("status", tmp_path / "run").output.startswith("interrupted")
    run_tiny(cohort, tmp_path / "run", **SETTINGS | {"executor": "inline"})
    assert patients_csv(tmp_path / "run") == unbroken
    assert any(fit["resumed_at_epoch"] for fit in fit_facts(tmp_path / "run").values())


def test_a_full_gpu_is_shared_by_fewer_and_a_task_without_one_sees_none(cluster, workers, tmp_path):
    workers(2, 1)

    def on_gpu(node):
        if not (tmp_path / "was full").exists():
            (tmp_path / "was full").touch()
            raise GpuOutOfMemory("The GPU ran out of memory.")
        yield os.environ["CUDA_VISIBLE_DEVICES"]

    def on_cpu(node):
        yield os.environ.get("CUDA_VISIBLE_DEVICES")

    masks, progress = [], Transcript()
    works = {"fit": (Request(1, 0.5), on_gpu), "fold": (Request(), on_cpu)}
    tasks = [
        Task(kind, TaskState(kind, kind), request, lambda work=work: work, lambda mask, _: masks.append(mask))
        for kind, (request, work) in works.items()
    ]
    with ray_session(cluster.address):
        from cvrunner.cluster.ray_executor import ExecutorOptions, ray_executor

        with ray_executor(tmp_path, ExecutorOptions(True, None, 0, 120), progress, lambda: None) as executor:
            executor.run(tasks)
    assert sorted(masks) == ["", "0"]
    assert progress.lines == ["Trying fit again, with fewer at once: it ran out of memory."]
