"""Times the bare training step, on a batch already on the device. On a CPU each core steps a network of its own."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import joblib
import timm
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.training.job import BATCH, GPU, SIZE, Job, Measured
from cvrunner.cluster.ray_connection import HUGE_PAGES
from cvrunner.models.device import best_precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
LEAST_SECONDS = 12


def step_for_a_while(backbone: str, threads: int, compiled: bool, everyone_ready) -> tuple[float, float]:
    """Returns the time at which start-up ended, and the images a second after it."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    device, dtype = "cuda" if GPU else "cpu", DTYPES[best_precision(GPU)]
    network = timm.create_model(backbone, num_classes=1).to(device, memory_format=torch.channels_last)
    forward = torch.compile(network, mode="reduce-overhead" if GPU else None) if compiled else network
    adam = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-4, fused=True)
    images = torch.randn(BATCH, 3, SIZE, SIZE, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.rand(BATCH, device=device).round()

    def steps() -> int:
        for _ in range(count := 50 if GPU else 1):
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = binary_cross_entropy_with_logits(forward(images)[:, 0], labels)
            loss.backward()
            adam.step()
            adam.zero_grad()
        loss.item()
        return count * BATCH

    steps()
    steps()
    everyone_ready.wait()
    started, done = time.time(), 0
    while time.time() - started < LEAST_SECONDS:
        done += steps()
    return started, done / (time.time() - started)


def run(job: Job, compiled: bool) -> Measured:
    cores, spawn = joblib.cpu_count(), multiprocessing.get_context("spawn")
    os.environ.update(HUGE_PAGES)
    workers = 1 if GPU else min(cores, len(job.fits))
    with spawn.Manager() as manager, ProcessPoolExecutor(workers, spawn) as pool:
        arguments = job.backbone, cores // workers, compiled, manager.Barrier(workers)
        futures = [pool.submit(step_for_a_while, *arguments) for _ in range(workers)]
        starts, rates = zip(*(future.result() for future in futures), strict=True)
    return Measured(max(starts), max(starts) + job.training_images / sum(rates), sum(rates), [])
