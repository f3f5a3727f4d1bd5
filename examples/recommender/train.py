"""Trains the two towers on one window, and scores them and their parent on the same held-out rows."""

from __future__ import annotations

import argparse
import functools
import os
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from model import DEFAULT_USER_ROWS, TwoTowers, new_optimizer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import torchwick

COLUMNS = ["user", "history", "item", "held_out"]
TEMPERATURE = 0.2


def scores_of(model: nn.Module, batch: dict[str, Any]) -> Tensor:
    history, offsets = batch["history"]
    scores: Tensor = model(batch["user"], history, offsets, batch["item"])
    return scores


def loss_of(model: nn.Module, batch: dict[str, Any]) -> Tensor:
    """Each user should pick their own item from among those of the batch."""
    scores = scores_of(model, batch) / TEMPERATURE
    losses = nn.functional.cross_entropy(scores, torch.arange(len(scores)), reduction="none")
    return losses.masked_fill(batch["held_out"], 0).mean()


def auc(model: TwoTowers, batches: Iterable[dict[str, Any]]) -> float:
    """How often a user's own item beats a different item of the same batch. Chance gives 0.5."""
    counts = torch.zeros(2, dtype=torch.float64)
    with torch.no_grad():
        for batch in batches:
            scores = scores_of(model, batch)
            items = batch["item"]
            pairs = batch["held_out"][:, None] & (items[:, None] != items)
            wins = pairs & (scores.diagonal()[:, None] > scores)
            counts += torch.stack([wins.sum(), pairs.sum()])
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-rows", type=int, default=DEFAULT_USER_ROWS, help="that the users are hashed into")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--save-every", type=int, default=500, help="steps")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    state = torchwick.load()

    # An item gets a row of its own once it occurs twice in an hour, so the items' table grows from hour to hour.
    items = torchwick.Vocabulary(min_count=2)
    if state:
        items.load_state_dict(state["items"])
    items.learn("item", "history")
    batches = functools.partial(
        torchwick.batches, columns=COLUMNS, hash={"user": args.table_rows}, vocabulary={"item": items, "history": items}
    )

    model = TwoTowers(args.table_rows, len(items))
    optimizer = new_optimizer(model)
    step = 0
    if state:
        if len(state["model"]["users.weight"]) != args.table_rows:
            parser.error("--table-rows must stay as it was, since it decides which row each user has")
        torchwick.load_grown(state, model=model, optimizer=optimizer)
        step = state["step"]
    del state
    # After a restart the model is no longer the parent, and the checkpoint has kept this report.
    if os.environ.get("TORCHWICK_START") == "warm":
        torchwick.report(baseline_auc=auc(model, batches(1024, name="score the parent")))

    def save() -> None:
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "items": items.state_dict()}
        torchwick.save({**parts, "step": step}, step=step)

    parallel = DistributedDataParallel(model)
    for batch in batches(args.batch_size, shuffle=True):
        loss = loss_of(parallel, batch)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        step += 1
        torchwick.report(loss=loss)
        if step % args.save_every == 0:
            save()
    # Saved before it is scored, so that a restart scores all the rows again.
    save()
    torchwick.report(auc=auc(model, batches(1024, name="score the model")))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
