"""Places embedding tables on GPUs by a learned cost model, as NeuroShard does, behind one line.

The network's weights decide the plan, so they are in the key, and the plan holds tensors. It needs
no GPU. Plans go to PLANKEY_CACHE, or ~/.cache/plankey, so a second run hits.
"""

from dataclasses import dataclass

import torch
from torch import nn

import plankey


@dataclass(frozen=True)
class Table:
    rows: int
    columns: int
    lookups: float


@dataclass
class Placement:
    gpu_of_table: torch.Tensor
    cost_of_gpu: torch.Tensor


class CostModel(nn.Module):
    """Predicts the time that a GPU takes for a set of tables."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Sequential(nn.Linear(3, 32), nn.ReLU())
        self.gpu = nn.Sequential(nn.Linear(32, 1), nn.Softplus())

    def forward(self, features: torch.Tensor, is_on_gpu: torch.Tensor) -> torch.Tensor:
        return self.gpu(is_on_gpu @ self.table(features)).squeeze(-1)


def features_of(tables: list[Table]) -> torch.Tensor:
    return torch.tensor([[t.rows / 1e7, t.columns / 128, t.lookups / 50] for t in tables])


@plankey.cached
def place(tables: list[Table], gpus: int, model: CostModel) -> Placement:
    """Moves one table at a time, while that lowers the sum of the squares of the GPUs' costs."""
    features = features_of(tables)

    def costs(gpu_of_table: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return model(features, nn.functional.one_hot(gpu_of_table, gpus).T.float())

    best = torch.arange(len(tables)) % gpus
    while True:
        moves = [
            best.index_fill(0, torch.tensor(table), gpu)
            for table in range(len(tables))
            for gpu in range(gpus)
        ]
        better = min([best, *moves], key=lambda move: costs(move).square().sum())
        if better is best:
            return Placement(best, costs(best))
        best = better


def train(model: CostModel, tables: list[Table], steps: int) -> None:
    """A real one learns from measured times. Here a GPU's time is the bytes that it looks up."""
    features, optimizer = features_of(tables), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        is_on_gpu = (torch.rand(64, len(tables)) < 0.25).float()
        measured = is_on_gpu @ (features[:, 1] * features[:, 2])
        nn.functional.mse_loss(model(features, is_on_gpu), measured).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    torch.manual_seed(0)
    tables = [Table(10 ** (4 + n % 4), 32 << n % 3, 1.0 + n * 7 % 50) for n in range(24)]
    model = CostModel()
    for what, steps in [("a first call", 50), ("the same weights", 0), ("more training", 10)]:
        train(model, tables, steps)
        placement = place(tables, 4, model)
        print(f"{what}: {'hit' if place.last.hit else 'planned'}", placement.gpu_of_table.tolist())
