"""A two-tower model over the rows of two tables. It knows nothing of torchwick."""

from __future__ import annotations

import torch
from torch import Tensor, nn

WIDTH = 64
# A table of 128 MiB.
DEFAULT_USER_ROWS = 1 << 19


class Tower(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, embedded: Tensor) -> Tensor:
        return nn.functional.normalize(embedded + self.layers(embedded))


class TwoTowers(nn.Module):
    """An item suits a user as well as their two vectors agree."""

    def __init__(self, user_rows: int, item_rows: int) -> None:
        super().__init__()
        self.users = nn.Embedding(user_rows, WIDTH, sparse=True)
        self.items = nn.Embedding(item_rows, WIDTH, sparse=True)
        # Most rows are seldom trained. Small values keep those from drowning out the others.
        nn.init.uniform_(self.users.weight, -0.01, 0.01)
        nn.init.uniform_(self.items.weight, -0.01, 0.01)
        self.user_tower = Tower()
        self.item_tower = Tower()

    def user_vectors(self, users: Tensor, history: Tensor, offsets: Tensor) -> Tensor:
        """history has the earlier items of all the users. Those of user i are between offsets i and i + 1."""
        taste = nn.functional.embedding_bag(
            history, self.items.weight, offsets, mode="mean", sparse=True, include_last_offset=True
        )
        vectors: Tensor = self.user_tower(self.users(users) + taste)
        return vectors

    def item_vectors(self, items: Tensor) -> Tensor:
        vectors: Tensor = self.item_tower(self.items(items))
        return vectors

    def forward(self, users: Tensor, history: Tensor, offsets: Tensor, items: Tensor) -> Tensor:
        """Scores every item of a batch for every user. The diagonal has the items that the users chose."""
        return self.user_vectors(users, history, offsets) @ self.item_vectors(items).T


def new_optimizer(model: TwoTowers) -> torch.optim.Optimizer:
    """Adagrad changes only the rows that a batch has used. Dense Adam and weight decay change the others too."""
    # That is the default, but unless it is said, torch warns at the first sparse step.
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    tables = [model.users.weight, model.items.weight]
    towers = [*model.user_tower.parameters(), *model.item_tower.parameters()]
    return torch.optim.Adagrad([{"params": tables, "lr": 0.1}, {"params": towers, "lr": 0.005}])
