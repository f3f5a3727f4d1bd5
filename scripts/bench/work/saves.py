"""Saves examples/recommender's model and optimizer, and prints what that costs as `measured NAME SECONDS`.

It begins with two saves. Then `pause` compares the pause of later ones with its peers', and `cost` compares all the
time that they take from the training.
"""

from __future__ import annotations

import argparse
import mmap
import runpy
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict_saver import async_save

import torchwick

BATCH = 512
CHANGED_SHARE = 0.01

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", required=True, help="the example's model.py")
parser.add_argument("--folder", type=Path, required=True, help="where committed-N appears after the Nth commit")
parser.add_argument("--mebibytes", type=int, required=True)
parser.add_argument("--device", required=True)
parser.add_argument("--pause", type=int, default=0, help="rounds")
parser.add_argument("--cost", type=int, default=0, help="rounds")
args = parser.parse_args()

example = runpy.run_path(args.model)
# The state has two tables, and Adagrad's sums for each.
rows = (args.mebibytes << 20) // (4 * example["WIDTH"] * 4)
with torch.device(args.device):
    model = example["TwoTowers"](rows, rows)
optimizer = example["new_optimizer"](model)
loaded = torchwick.load()
if loaded:
    model.load_state_dict(loaded["model"])
    optimizer.load_state_dict(loaded["optimizer"])
state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
weights = [model.users.weight, model.items.weight]
tables = [*(weight.detach() for weight in weights), *(optimizer.state[weight]["sum"] for weight in weights)]
ids = torch.randint(rows, (BATCH,), device=args.device)
saves = 0
pending: Any = None


def measure(name: str, work: Callable[[], object]) -> None:
    if args.device == "cuda":
        torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    print("measured", name, time.perf_counter() - began)


def step() -> None:
    """Always trains the same few rows, so that change_rows alone decides how much has changed."""
    scores = model(ids, ids, torch.arange(BATCH + 1, device=args.device), ids)
    loss = torch.nn.functional.cross_entropy(scores, torch.arange(BATCH, device=args.device))
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()
    loss.item()


def train_until(is_over: Callable[[], bool]) -> int:
    steps = 0
    while not is_over():
        step()
        steps += 1
    return steps


def train_for(seconds: float) -> int:
    end = time.perf_counter() + seconds
    return train_until(lambda: time.perf_counter() > end)


def change_rows() -> None:
    for table in tables:
        table[torch.randperm(rows, device=args.device)[: int(CHANGED_SHARE * rows)]] += 0.001


def save() -> None:
    global saves
    saves += 1
    torchwick.save(state)


def is_committed() -> bool:
    return Path(args.folder, f"committed-{saves}").exists()


def await_commit() -> None:
    while not is_committed():
        time.sleep(0.002)


def save_with_dcp() -> None:
    global pending
    pending = async_save(state, checkpoint_id=args.folder / "dcp", no_dist=True)


def remove_dcp() -> None:
    pending.result()
    shutil.rmtree(args.folder / "dcp")


def compare_pauses() -> None:
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate(args.mebibytes << 20)
        memory = mmap.mmap(file.fileno(), 0)
    targets = torch.frombuffer(memory, dtype=torch.float32).zero_().view(len(tables), rows, -1)
    for _ in range(args.pause):
        change_rows()
        measure("raw", lambda: [target.copy_(table) for target, table in zip(targets, tables)])
        measure("save", save)
        measure("commit", await_commit)
        measure("dcp", save_with_dcp)
        remove_dcp()


def time_a_step() -> float:
    began = time.perf_counter()
    steps = train_for(1)
    return (time.perf_counter() - began) / steps


def measure_loss(name: str, begin: Callable[[], None], is_over: Callable[[], bool]) -> None:
    """Trains through a save, and takes off the time that those steps need just before it and just after it."""
    before = time_a_step()
    began = time.perf_counter()
    measure(name, begin)
    # Old checkpoints are removed after the commit.
    steps = train_until(is_over) + train_for(0.5)
    took = time.perf_counter() - began
    print(f"measured lost-{name}", took - steps * (before + time_a_step()) / 2)


def compare_costs() -> None:
    for _ in range(args.cost):
        change_rows()
        measure_loss("save", save, is_committed)
        measure_loss("dcp", save_with_dcp, lambda: bool(pending.done()))
        remove_dcp()


# A training does not save the instant that it has loaded.
train_for(5 * args.mebibytes / 1024 if loaded else 0)
for _ in range(2):
    change_rows()
    measure("first", save)
    train_until(is_committed)
if args.pause:
    compare_pauses()
compare_costs()
print("finished")
while not (args.folder / "seen").exists():
    time.sleep(0.01)
