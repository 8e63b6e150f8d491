"""The study's attention network, and one anchored to `platt`. Both are for two classes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cvrunner.aggregation.image_predictions import Fitting, ImagePredictions, Labelled, Parameters
from cvrunner.targets.calibration import fit_logistic

HIDDEN, ATTENTION_HIDDEN, DROPOUT = 64, 32, 0.10
LEARNING_RATE, WEIGHT_DECAY, EPOCHS, PATIENCE = 1e-3, 1e-4, 200, 30


def features(e: ImagePredictions) -> np.ndarray:
    """(images, 5 + magnifications)"""
    spread = np.nanstd(e.index.mean_by_magnification(e.p), axis=1)
    one_hot = np.eye(e.index.magnifications)[e.index.magnification]
    disagreement = np.abs(e.p - e.secondary_p)
    return np.column_stack([e.p, e.entropy, e.confidence, one_hot, spread[e.index.patient], disagreement])


class Batch:
    """All of a set's patients at once."""

    def __init__(self, evidence: ImagePredictions) -> None:
        self.features = torch.tensor(features(evidence), dtype=torch.float32)
        self.logit = torch.tensor(evidence.logit[:, 0], dtype=torch.float64)
        self.patient = torch.tensor(evidence.index.patient)
        self.patients = evidence.index.patients

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.patients, *values.shape[1:]).index_add(0, self.patient, values)

    def softmax(self, scores: Tensor) -> Tensor:
        tops = scores.new_zeros(self.patients).scatter_reduce(0, self.patient, scores, "amax", include_self=False)
        shares = (scores - tops.detach()[self.patient]).exp()
        return shares / self.sum(shares)[self.patient]


class Attention(nn.Module):
    """Weighs each image within its patient. A subclass says what is pooled, and how training is judged."""

    may_keep_start = False

    def __init__(self, magnifications: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            *(nn.Linear(5 + magnifications, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT)),
            *(nn.Linear(HIDDEN, HIDDEN), nn.ReLU()),
        )
        self.attend = nn.Sequential(nn.Linear(HIDDEN, ATTENTION_HIDDEN), nn.Tanh())
        self.weigh = nn.Linear(ATTENTION_HIDDEN, 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Patient logits and image weights. Pooled in float64, so that an unmoved start equals `platt`."""
        hidden = self.embed(batch.features)
        weights = batch.softmax(self.weigh(self.attend(hidden))[:, 0].double())
        return self.pool(batch, hidden, weights), weights

    def pool(self, batch: Batch, hidden: Tensor, weights: Tensor) -> Tensor:
        raise NotImplementedError

    def begin(self, fitting: Fitting) -> np.ndarray:
        """Sets the starting point, and returns the training patients' loss weights."""
        raise NotImplementedError

    def merit(self, logits: np.ndarray, stop: Labelled) -> float:
        raise NotImplementedError

    @classmethod
    def fit(cls, fitting: Fitting) -> Parameters:
        train, stop = Batch(fitting.train.evidence), Batch(fitting.stop.evidence)
        labels = torch.tensor(fitting.train.labels, dtype=torch.float64)
        torch.manual_seed(fitting.seed)
        network = cls(fitting.train.evidence.index.magnifications)
        loss_weights = torch.tensor(network.begin(fitting))
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        best, best_merit, best_epoch = {}, -np.inf, 0
        for epoch in range(0 if cls.may_keep_start else 1, EPOCHS + 1):
            if epoch:
                optimiser.zero_grad()
                binary_cross_entropy_with_logits(network.train()(train)[0], labels, loss_weights).backward()
                optimiser.step()
            with torch.no_grad():
                merit = network.merit(network.eval()(stop)[0].numpy(), fitting.stop)
            if merit > best_merit:
                best = {key: value.numpy().copy() for key, value in network.state_dict().items()}
                best_merit, best_epoch = merit, epoch
            if epoch - best_epoch >= PATIENCE:
                break
        return best | {"kept_epoch": np.array([best_epoch])}

    @classmethod
    @torch.no_grad()
    def apply_fitted(cls, evidence: ImagePredictions, fitted: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Patient probabilities and image weights."""
        network = cls(evidence.index.magnifications).eval()
        network.load_state_dict({key: torch.tensor(fitted[key]) for key in network.state_dict()})
        logits, weights = network(Batch(evidence))
        return evidence.target.probabilities(logits.numpy()[:, None]), weights.numpy()


class StudyAttention(Attention):
    def __init__(self, magnifications: int) -> None:
        super().__init__(magnifications)
        self.head = nn.Linear(HIDDEN, 1)

    def pool(self, batch: Batch, hidden: Tensor, weights: Tensor) -> Tensor:
        # The head is linear and the weights sum to 1, so it may be applied before the sum.
        return batch.sum(weights * self.head(hidden)[:, 0])

    def begin(self, fitting: Fitting) -> np.ndarray:
        labels = fitting.train.labels
        return len(labels) / (2 * np.bincount(labels)[labels])

    def merit(self, logits: np.ndarray, stop: Labelled) -> float:
        target = stop.evidence.target
        return target.macro_f1(stop.labels, target.decisions_of_logits(logits[:, None]))


class AnchoredAttention(Attention):
    may_keep_start = True

    def __init__(self, magnifications: int) -> None:
        super().__init__(magnifications)
        self.theta = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def pool(self, batch: Batch, hidden: Tensor, weights: Tensor) -> Tensor:
        return self.theta[0] + self.theta[1] * batch.sum(weights * batch.logit)

    def begin(self, fitting: Fitting) -> np.ndarray:
        e, labels = fitting.out_of_fold.evidence, fitting.out_of_fold.labels
        self.theta.data = torch.tensor(fit_logistic(e.index.mean(e.logit), labels))
        nn.init.zeros_(self.weigh.weight)
        nn.init.zeros_(self.weigh.bias)
        return np.ones(len(fitting.train.labels))

    def merit(self, logits: np.ndarray, stop: Labelled) -> float:
        return -float(np.mean(np.logaddexp(0, logits) - stop.labels * logits))
