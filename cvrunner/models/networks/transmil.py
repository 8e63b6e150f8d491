"""TransMIL: a transformer over a bag's instances, with Nyström attention (Shao and others 2021)."""

from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, conv2d, scaled_dot_product_attention

from cvrunner.models.networks.bags import BagByBag

INVERSE_STEPS, RESIDUAL_KERNEL, POSITION_KERNELS = 6, 33, (7, 5, 3)


class TransMil(BagByBag):
    """The paper takes the instances in their file's order. Here their mean orders them, whatever the file."""

    def __init__(self, features: int, outputs: int, hidden: int, heads: int, landmarks: int, dropout: float) -> None:
        super().__init__(features)
        self.encode = nn.Sequential(nn.Linear(features, hidden), nn.ReLU())
        self.class_token = nn.Parameter(torch.randn(1, hidden))
        self.first, self.second = (SelfAttention(hidden, heads, landmarks, dropout) for _ in range(2))
        self.positions = nn.ModuleList(nn.Conv2d(hidden, hidden, side, groups=hidden) for side in POSITION_KERNELS)
        self.head = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, outputs))

    def score(self, bag: Tensor) -> Tensor:
        return self.head(self.second(self._tokens(bag)[0])[0])

    def attribution(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """The attention is that of the class token in the last layer, as the mean over its heads."""
        with torch.no_grad():
            tokens, shown = self._tokens(self.standardised(bag))
            attention = torch.zeros(len(bag)).index_add(0, shown, self.second.of_class_token(tokens))
        return super().attribution(bag)[0], attention / attention.sum()

    def _tokens(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what the last layer reads, and the instance behind each token after the class token."""
        side, order = isqrt(len(bag) - 1) + 1, bag.mean(dim=1).argsort(stable=True)
        shown = torch.cat([order, order[: side**2 - len(bag)]])  # the first ones fill the square
        tokens = self.first(torch.cat([self.class_token, self.encode(bag)[shown]]))
        grid = tokens[1:].T.reshape(1, -1, side, side)
        # The sum of the three convolutions is one convolution by the sum of their kernels.
        widest = POSITION_KERNELS[0]
        layers: list = list(self.positions)
        kernel: Any = sum(nn.functional.pad(each.weight, [(widest - each.kernel_size[0]) // 2] * 4) for each in layers)
        bias: Any = sum(each.bias for each in layers)
        grid = grid + conv2d(grid, kernel, bias, padding=widest // 2, groups=grid.shape[1])
        return torch.cat([tokens[:1], grid.flatten(2)[0].T]), shown


class SelfAttention(nn.Module):
    """This is one residual layer. With no more tokens than landmarks, its attention is exact."""

    def __init__(self, hidden: int, heads: int, landmarks: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.project = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, 3 * hidden, bias=False))
        self.residual = nn.Conv1d(heads, heads, RESIDUAL_KERNEL, padding="same", groups=heads, bias=False)
        self.output = nn.Sequential(nn.Linear(hidden, hidden), nn.Dropout(dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = self._projected(tokens)
        nearby = self.residual(values.permute(2, 0, 1)).permute(1, 2, 0)
        attended = nystrom_attention(queries, keys, values, self.landmarks) + nearby
        return tokens + self.output(attended.transpose(0, 1).flatten(1))

    def of_class_token(self, tokens: Tensor) -> Tensor:
        queries, keys, _ = self._projected(tokens)
        return _attention(queries[:, :1], keys).mean(dim=0)[0, 1:]

    def _projected(self, tokens: Tensor) -> Tensor:
        """Returns the queries, the keys and the values, each (heads, tokens, size)."""
        return self.project(tokens).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)


def nystrom_attention(queries: Tensor, keys: Tensor, values: Tensor, landmarks: int) -> Tensor:
    """Approximates attention in linear time, through the means of segments of the tokens (Xiong and others 2021)."""
    if queries.shape[1] <= landmarks:
        return scaled_dot_product_attention(queries[None], keys[None], values[None])[0]
    few_queries, few_keys = (adaptive_avg_pool1d(each.mT, landmarks).mT for each in (queries, keys))
    summary = _pseudo_inverse(_attention(few_queries, few_keys)) @ (_attention(few_queries, keys) @ values)
    return _attention(queries, few_keys) @ summary


def _attention(queries: Tensor, keys: Tensor) -> Tensor:
    return (queries @ keys.mT / queries.shape[-1] ** 0.5).softmax(dim=-1)


def _pseudo_inverse(matrix: Tensor) -> Tensor:
    """Takes a few steps of a third-order iteration. The matrix is not negative, and its rows sum to 1."""
    eye = torch.eye(matrix.shape[-1], device=matrix.device)
    inverse = matrix.mT / matrix.sum(dim=-2, keepdim=True).amax(dim=-1, keepdim=True)
    for _ in range(INVERSE_STEPS):
        product = matrix @ inverse
        inverse = inverse @ (13 * eye - product @ (15 * eye - product @ (7 * eye - product))) / 4
    return inverse
