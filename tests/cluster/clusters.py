"""A real Ray cluster of several nodes on loopback, with logical GPUs."""

from contextlib import contextmanager, suppress

import psutil

from cvrunner.cluster.ray_connection import LOOPBACK_ONLY, NO_USAGE_STATS, patch_environment

STORE = 80 * 2**20


@contextmanager
def cluster_of(cache):
    """Starts with a head that runs no task, like the one in cluster.yaml."""
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    with patch_environment(NO_USAGE_STATS | LOOPBACK_ONLY | {"CVRUNNER_NODE_CACHE": str(cache)}):
        from ray.cluster_utils import Cluster

        from cvrunner.cluster.ray_private import keep_to_loopback

        keep_to_loopback()
        head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False, "object_store_memory": STORE}
        cluster = Cluster(initialize_head=True, head_node_args=head | {"_system_config": quick_to_notice})
        try:
            yield cluster
        finally:
            started = psutil.Process().children(recursive=True)
            cluster.shutdown()
            end(started)


def add_worker(cluster, cpus, gpus):
    return cluster.add_node(num_cpus=cpus, num_gpus=gpus, object_store_memory=STORE)


def remove_worker(cluster, node):
    agents = psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    end(agents)


def end(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def still_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return running
