"""The networks over bags, against the formulas of their papers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import one_hot, scaled_dot_product_attention

from cvrunner.inputs.bags.dataset import BagDataset
from cvrunner.models import learner_named
from cvrunner.models.dataset import InputSpec
from cvrunner.models.fit import FitJob, LabelledRows
from cvrunner.models.networks.transmil import nystrom_attention
from tests.bags import planted_bags, store_of
from tests.models.fits import STUDY

NAMES = ["mean_pool", "max_pool", "clam", "transmil"]
SIZES = [1, 5, 37]


def network_of(name, width=3, **settings):
    torch.manual_seed(0)
    learner = learner_named(name)
    return learner.build(InputSpec(6), width, learner.Settings(hidden=16, **settings)).eval()


def batch_of(*bags):
    return torch.cat(bags), torch.eye(len(bags)).bool().repeat_interleave(torch.tensor(list(map(len, bags))), dim=1)


@pytest.fixture
def bags():
    return torch.randn(sum(SIZES), 6, generator=torch.Generator().manual_seed(1)).split(SIZES)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_a_bags_logits_depend_on_neither_its_batch_nor_its_order_nor_its_blocks(name, bags):
    network = network_of(name)
    for bag, logits in zip(bags, network(*batch_of(*bags)), strict=True):
        torch.testing.assert_close(network(*batch_of(bag.flip(0)))[0], logits)
        if hasattr(network, "forward_blocks"):
            torch.testing.assert_close(network.forward_blocks(bag.split(4)), logits)


@pytest.mark.parametrize("name", NAMES[:3])
def test_the_instances_parts_add_up_to_the_logits(name, bags):
    network = network_of(name)
    torch.testing.assert_close(network.attribution(bags[2])[0].sum(dim=0), network(*batch_of(bags[2]))[0].detach())


@pytest.mark.parametrize(("name", "pool"), [("mean_pool", torch.mean), ("max_pool", torch.amax)])
def test_pooling_is_of_the_encoded_instances(name, pool, bags):
    network = network_of(name)
    torch.testing.assert_close(network(*batch_of(bags[2]))[0], network.head(pool(network.encode(bags[2]), 0)))


@pytest.mark.parametrize("classes", [2, 3])
def test_clams_clustering_loss_is_the_smooth_svm_of_the_most_and_least_attended(classes, bags):
    def smooth_svm(margins, label):
        scores = torch.stack([-margins / 2, margins / 2], dim=1)
        return ((scores + 1 - one_hot(torch.tensor(label), 2)).logsumexp(dim=1) - scores[:, label]).mean()

    network, labels = network_of("clam", classes if classes > 2 else 1, dropout=0, sampled=3).train(), [0, 1, 0]
    network(*batch_of(*bags))
    expected = [torch.tensor(0.0)]  # of a single instance
    for bag, label in zip(bags[1:], labels[1:], strict=True):
        count = min(3, len(bag) // 2)
        margins = network.classifiers(network.encode(bag[network.attend([bag])[0].argsort(descending=True)]))
        losses = [(smooth_svm(margins[:count, label], 1) + smooth_svm(margins[-count:, label], 0)) / 2]
        losses += [smooth_svm(margins[:count, other], 0) for other in range(classes) if other != label and classes > 2]
        expected.append(sum(losses) / len(losses))
    torch.testing.assert_close(
        network.clustering_loss(one_hot(torch.tensor(labels), classes).float()), torch.stack(expected)
    )


def test_nystrom_attention_is_exact_where_the_landmarks_are_all_the_tokens_there_are():
    torch.manual_seed(0)
    queries = keys = 3 * torch.eye(8).expand(2, 8, 8).repeat_interleave(5, dim=1)
    values = torch.randn(2, 40, 8)
    exact = scaled_dot_product_attention(queries, keys, values)
    torch.testing.assert_close(nystrom_attention(queries, keys, values, 8), exact, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_its_evidence_lies_on_the_planted_instances(name, tmp_path):
    labels, learner = np.arange(160) % 2, learner_named(name)
    bags = planted_bags(labels, sizes=(20, 41), share=0.15)
    settings = learner.Settings(hidden=32, **({"landmarks": 16} if name == "transmil" else {}))
    train, data = LabelledRows.of(np.arange(120), np.arange(160), labels), BagDataset(store_of(tmp_path, bags))
    job = FitJob(replace(STUDY, **learner.defaults), settings, "fp32", 1, train, None, True)
    result = list(learner.fit(job, data, False))[-1]
    assert roc_auc_score(labels[120:], result.logits[120:, 0]) > 0.9
    found = learner.attribute(job.fitted(result.weights), data.spec, list(map(torch.from_numpy, bags[121::2])))
    assert np.mean([each.logits.argmax() < round(0.15 * len(each.logits)) for each in found]) > 0.6
