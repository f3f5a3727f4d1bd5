"""Measures DDP's steps a second on recommenders. It knows nothing of torchwick.

reduce.py [--no-exchange] [--pin] SECONDS [MODEL...]
"""

from __future__ import annotations

import argparse
import itertools
import os
import resource
import sys
import time
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

ROWS_IN_BATCH = 512
IDS_IN_ROW = 26
WIDTH = 16
WARM_UP_STEPS = 5


class Shape(NamedTuple):
    table_rows: int
    layer: int
    is_sparse: bool = False
    has_penalty: bool = False


SHAPES = {
    "dense": Shape(1_000_000, 256),
    "sparse": Shape(1_000_000, 256, is_sparse=True),
    "wide": Shape(10_000, 1024),
    # These two are where there is least to gain: a penalty touches every row, and a tiny model has little to send.
    "penalty": Shape(1_000_000, 256, has_penalty=True),
    "tiny": Shape(100, 8),
}


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.has_penalty = shape.has_penalty
        self.table = nn.Embedding(shape.table_rows, WIDTH, sparse=shape.is_sparse)
        self.layers = nn.Sequential(
            nn.Linear(IDS_IN_ROW * WIDTH, shape.layer),
            nn.ReLU(),
            nn.Linear(shape.layer, shape.layer),
            nn.ReLU(),
            nn.Linear(shape.layer, 1),
        )

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = nn.functional.binary_cross_entropy_with_logits(self.layers(self.table(ids).flatten(1)), labels)
        return loss + 1e-9 * self.table.weight.square().sum() if self.has_penalty else loss


def keep_own(state: None, bucket):  # type: ignore[no-untyped-def]  # DDP refuses annotations that are strings.
    future: Any = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


def steps_per_second(shape: Shape, seconds: float, exchanges: bool) -> float:
    model = nn.parallel.DistributedDataParallel(Model(shape))
    if not exchanges:
        model.register_comm_hook(None, keep_own)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = itertools.cycle(
        (torch.randint(shape.table_rows, (ROWS_IN_BATCH, IDS_IN_ROW)), torch.rand(ROWS_IN_BATCH, 1).round())
        for _ in range(64)
    )

    def train(steps: int) -> float:
        """Returns the time of a step, as the slowest rank has it."""
        began = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            optimizer.zero_grad()
            model(*batch).backward()
            optimizer.step()
        took = torch.tensor(time.perf_counter() - began)
        dist.all_reduce(took, dist.ReduceOp.MAX)
        return float(took) / steps

    train(WARM_UP_STEPS)
    return 1 / train(1 + int(seconds / train(WARM_UP_STEPS)))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-exchange", action="store_true")
    parser.add_argument("--pin", action="store_true", help="bind each rank to a core")
    parser.add_argument("seconds", type=float)
    parser.add_argument("models", nargs="*", default=list(SHAPES))
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    if arguments.pin:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[dist.get_rank()]])
    torch.manual_seed(dist.get_rank())
    for name in arguments.models:
        rate = steps_per_second(SHAPES[name], arguments.seconds, not arguments.no_exchange)
        if dist.get_rank() == 0:
            print("measured", name, rate)
    if dist.get_rank() == 0:
        print("measured memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    sys.stdout.flush()
    dist.barrier()
    # Under torchrun, Gloo's teardown now and then aborts a rank that has done its work.
    os._exit(0)


main()
