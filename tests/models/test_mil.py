from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from cvrunner.inputs.bags import dataset
from cvrunner.models.fit import FitJob, LabelledRows
from cvrunner.models.mil import Mil, MilSettings
from cvrunner.targets.binary import Binary
from cvrunner.targets.multiclass import Multiclass
from tests.bags import planted_bags, store_of
from tests.models.fits import STUDY

LABELS = np.arange(24) % 2
BAGS = planted_bags(LABELS, sizes=(5, 40), share=0.2)


def job_of(labels, train, validation=None, target=None, **settings):
    recipe = replace(STUDY, **Mil.defaults | settings)
    train, validation = (
        rows and LabelledRows.of(np.array(rows), np.arange(len(labels)), labels) for rows in (train, validation)
    )
    return FitJob(recipe, MilSettings(), "fp32", 1, train, validation, True, target or Binary())


def result_of(job, store):
    return list(Mil().fit(job, dataset.BagDataset(store), False))[-1]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("bags"), BAGS)


def test_a_whole_bag_is_scored_by_the_papers_formula_whatever_the_cap(store, monkeypatch):
    monkeypatch.setitem(dataset.INSTANCES_AT_ONCE, "cpu", 7)
    result = result_of(job := job_of(LABELS, range(16), epochs=2, max_bag_size=4), store)
    w = load(result.weights)
    for bag, logit in zip(BAGS, result.logits, strict=True):
        h = np.maximum((bag - w["mean"]) * w["scale"] @ w["encode.0.weight"].T + w["encode.0.bias"], 0)
        v, u = np.split(h @ w["gates.weight"].T + w["gates.bias"], 2, axis=1)
        a = softmax(np.tanh(v) * expit(u) @ w["score.weight"][0])
        assert logit == pytest.approx(w["head.weight"] @ (a @ h) + w["head.bias"], abs=1e-5)
    trained = job.fitted(result.weights)
    assert np.array_equal(
        Mil().predict(trained, data := dataset.BagDataset(store), np.array([20, 3]), False), result.logits[[20, 3]]
    )
    assert sum(value.size for name, value in w.items() if "." in name) == Mil().size(data.spec, 1, job.settings)[0]


def test_a_batch_in_parts_trains_as_a_whole_one(store, monkeypatch):
    job = replace(job_of(LABELS, range(15), epochs=2), settings=MilSettings(dropout=0))
    whole = result_of(job, store)
    monkeypatch.setitem(dataset.INSTANCES_AT_ONCE, "cpu", 30)
    assert np.allclose(result_of(job, store).logits, whole.logits, atol=1e-3)


def test_no_other_bag_has_a_say_in_the_weights(store, tmp_path):
    job = job_of(LABELS, range(8, 24), epochs=2, max_bag_size=8)
    others = [100 * bag[:3] for bag in BAGS[:8]]
    assert result_of(job, store_of(tmp_path, others + BAGS[8:])).weights == result_of(job, store).weights


def test_a_paused_fit_carries_on_bit_for_bit(store):
    job = job_of(LABELS, range(16), range(16, 20), epochs=4, max_bag_size=8, schedule="plateau")
    *_, pause_epoch, so_far = Mil().fit(replace(job, pause_epoch=2), dataset.BagDataset(store), False)
    torch.manual_seed(5)
    resumed, whole = result_of(replace(job, checkpoint=pause_epoch.checkpoint), store), result_of(job, store)
    assert (len(so_far.history), resumed.facts["resumed_at_epoch"]) == (2, 2)
    assert resumed.weights == whole.weights
    assert np.array_equal(resumed.logits, whole.logits)


def test_it_learns_several_classes_though_one_is_never_seen(tmp_path):
    labels, target = np.arange(60) % 3, Multiclass(tuple("abcd"))
    store = store_of(tmp_path, planted_bags(labels, sizes=(10, 20), share=0.2))
    logits = result_of(job_of(labels, range(45), target=target), store).logits[45:]
    assert logits.shape == (15, 4)
    assert (logits.argmax(axis=1) == labels[45:]).mean() > 0.9


def test_features_of_any_scale_are_learned(tmp_path):
    bags = [np.column_stack([1e4 + 1e3 * bag[:, :-1].astype(float), np.full(len(bag), 0.1)]) for bag in BAGS]
    logits = result_of(job_of(LABELS, range(16)), store_of(tmp_path, bags)).logits
    assert roc_auc_score(LABELS[16:], logits[16:]) > 0.9
