"""A module beside a PySpark program, which the executors can import only if fit and predict send it along."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.users = torch.nn.Embedding(50, 1)
        self.history = torch.nn.EmbeddingBag(4, 1, include_last_offset=True)

    def forward(self, users, values, offsets):
        return (self.users(users) + self.history(values, offsets))[:, 0]
