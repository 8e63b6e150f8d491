import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from cvrunner.backbones.networks import choose_backbone, fetch, fetch_volumetric
from cvrunner.cluster.node import release_memory
from cvrunner.config.config import Config
from cvrunner.core.gpus import gpu_fault
from cvrunner.engine.worker import trial_loss
from cvrunner.inputs.images.dataset import embed
from cvrunner.inputs.volumes.dataset import ScanDataset, embed_scans
from cvrunner.inputs.volumes.store import ScanIndex, ScanStore
from cvrunner.inputs.volumes.views import ThreePlanes, WholeVolume
from cvrunner.models import training
from cvrunner.models.device import accelerated, best_precision, free_gpu_bytes
from cvrunner.models.finetune import FineTune
from cvrunner.models.fit import FitJob, LabelledRows
from cvrunner.models.profiling import measure_footprint
from cvrunner.models.training import Trainer
from tests.models.fits import STUDY, fine_tune, small_fit, workload_of

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_a_fit_learns_and_resumes_on_the_gpu(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(training, "WORK_PER_CHECKPOINT", 0)
    precision = best_precision(True) if precision == "auto" else precision
    fit, data = small_fit(tmp_path, precision=precision, epochs=10)
    first, *_ = fine_tune(fit, data, True)
    *_, result = fine_tune(replace(fit, checkpoint=first.checkpoint), data, True)
    assert roc_auc_score(fit.validation.labels, result.logits[fit.validation.rows]) > 0.9


@pytest.mark.parametrize("precision", ["fp16", "auto"])
def test_no_step_waits_for_the_gpu(tmp_path, precision):
    precision = best_precision(True) if precision == "auto" else precision
    with accelerated(True, precision) as accelerator:
        trainer = Trainer(FineTune(), *reversed(small_fit(tmp_path, precision=precision)), accelerator)
        trainer.steps(1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = trainer.steps(2)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_gpu_and_the_cpu_embed_alike(tmp_path):
    _, data = small_fit(tmp_path)
    on_cpu, on_gpu = (
        embed(data.backbone, "fp32", np.arange(9), data.pixels, data.spec.weights, gpu) for gpu in (False, True)
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-2)


def test_memory_returns_to_its_level_between_fits(tmp_path):
    arguments, levels = small_fit(tmp_path, "resnet18", epochs=1), []
    for _ in range(3):
        list(fine_tune(*arguments, True))
        release_memory()
        levels.append(torch.cuda.memory_allocated())
    assert levels[2] == levels[0]


@pytest.mark.parametrize(
    ("option", "framing"),
    [("compile", "crop"), ("images_on_gpu", "crop"), ("cudnn_benchmark", "crop"), ("images_on_gpu", "whole")],
)
def test_each_optional_speed_up_learns_and_never_waits_for_the_gpu(tmp_path, option, framing):
    fit, data = small_fit(tmp_path, precision=best_precision(True), framing=framing, epochs=10)
    fit = replace(fit, **{option: True})
    for _ in range(2):  # the second fit meets what the first left behind
        *_, result = fine_tune(fit, data, True)
        assert roc_auc_score(fit.validation.labels, result.logits[fit.validation.rows]) > 0.9
    with accelerated(True, fit.precision) as accelerator:
        trainer = Trainer(FineTune(), data, fit, accelerator)
        trainer.steps(1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.steps(2)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("compiled", [False, True])
def test_the_measured_memory_covers_a_whole_fit(tmp_path, compiled):
    fit, data = small_fit(tmp_path, "resnet18")
    measured = measure_footprint(workload_of(fit := replace(fit, compile=compiled), data), gpu=True)
    torch.cuda.reset_peak_memory_stats()
    list(fine_tune(fit, data, True))
    # The least is the weights, their gradients and Adam's two moments.
    assert (
        16 * data.backbone.parameters < torch.cuda.max_memory_reserved() < measured.gpu_memory < measured.gpu_capacity
    )


def test_doctor_finds_the_gpu_usable():
    assert (gpu_fault(), trial_loss(best_precision(True), True) > 0) == ("", True)


def test_parts_of_a_batch_and_checkpointed_activations_learn_in_less_memory(tmp_path):
    fit, data = small_fit(tmp_path, "resnet18", 64, 48, best_precision(True), batch_size=32, epochs=1)
    in_parts = replace(fit, recipe=replace(fit.recipe, gradient_accumulation=4))
    peaks = []
    for job in (fit, in_parts, replace(fit, activation_checkpointing=True)):
        with accelerated(True, job.precision) as accelerator:
            trainer, saved = Trainer(FineTune(), data, job, accelerator), []
            trainer.network.register_forward_hook(lambda *_, saved=saved: saved.append(torch.cuda.memory_allocated()))
            before = torch.cuda.memory_allocated()
            assert trainer.steps(1).isfinite()
            peaks.append(saved[0] - before)
    assert max(peaks[1:]) < 0.8 * peaks[0]


def test_several_rtx_40_gpus_under_an_old_driver_train_a_fit_each(monkeypatch):
    monkeypatch.setattr("accelerate.state.check_cuda_p2p_ib_support", lambda: False)
    with accelerated(True, "fp32") as accelerator:
        assert accelerator.device.type == "cuda" and "NCCL_P2P_DISABLE" not in os.environ


def test_blocks_that_torch_has_cached_count_as_free(monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (10, 100))
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda: 80)
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda: 30)
    assert free_gpu_bytes() == 60


def test_a_frozen_network_is_uploaded_once_and_makes_way_for_a_fit(tmp_path):
    fit, data = small_fit(tmp_path, epochs=1)
    (weights := tmp_path / "weights").write_bytes(data.spec.weights)
    first = embed(data.backbone, "fp32", np.arange(9), data.pixels, weights, True)
    weights.unlink()
    np.testing.assert_array_equal(embed(data.backbone, "fp32", np.arange(9), data.pixels, weights, True), first)
    list(fine_tune(fit, data, True))
    with pytest.raises(FileNotFoundError):
        embed(data.backbone, "fp32", np.arange(9), data.pixels, weights, True)


@pytest.mark.parametrize("view", [WholeVolume((2, 2, 4), (32, 32, 8)), ThreePlanes(None, 32, "axial")])
def test_scans_are_augmented_learnt_and_embedded_on_the_gpu(view):
    """They are synthetic and already resampled, since SimpleITK has no part in what runs on a GPU."""
    labels, shape = np.arange(24) % 2, (view.count, 2, *view.slice_shape)
    scans = np.random.default_rng(0).random((24, *shape)) / 2
    scans[labels == 1, :, 0, 8:24, 8:24] += 0.5
    store = ScanStore(scans.astype(np.float16).tobytes(), ScanIndex(np.full(24, view.count), shape[1:]))
    if view.is_volume:
        narrow = Config(model_arguments={"widen_factor": 0.125}).backbone_options
        backbone, weights = fetch_volumetric(choose_backbone("monai:resnet10", narrow), (2, 8, 32, 32), 0)
    else:
        backbone, weights = fetch(choose_backbone("test_resnet"), 32, False, 0)
    recipe = replace(STUDY, epochs=12, batch_size=4, learning_rate=3e-3, schedule="cosine", stop_patience=99)
    job = FitJob(recipe, None, best_precision(True), 1, LabelledRows.of(np.arange(16), np.arange(24), labels))
    *_, result = fine_tune(job, ScanDataset(store, view, backbone, weights), True)
    assert roc_auc_score(labels[16:], result.logits[16:]) > 0.9
    on_cpu, on_gpu = (embed_scans(backbone, "fp32", [0, 1], store, weights, gpu) for gpu in (False, True))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)
