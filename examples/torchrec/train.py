"""Trains a matrix factorization whose tables TorchRec shards over the ranks, on the events of ../recommender."""

from __future__ import annotations

import argparse
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict_loader import load as dcp_load
from torch.distributed.checkpoint.state_dict_saver import save as dcp_save
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.optimizers import in_backward_optimizer_filter

import torchwick

WIDTH = 32
FEATURES = {"user_table": ["user"], "item_table": ["item", "history"]}


class Model(nn.Module):
    def __init__(self, table_rows: int) -> None:
        super().__init__()
        tables = [
            EmbeddingBagConfig(table_rows, WIDTH, name, feature_names=features, pooling=PoolingType.MEAN)
            for name, features in FEATURES.items()
        ]
        # On the meta device a table takes no memory until it is sharded.
        self.tables = EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.taste = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, features: KeyedJaggedTensor) -> Tensor:
        """Each user should pick their own item from among those of the batch."""
        pooled = self.tables(features).to_dict()
        scores = self.taste(torch.cat([pooled["user"], pooled["history"]], dim=1)) @ pooled["item"].T
        return nn.functional.cross_entropy(scores, torch.arange(len(scores)))


def to_features(batch: dict[str, Any]) -> KeyedJaggedTensor:
    history, offsets = batch["history"]
    ones = torch.ones_like(batch["user"])
    return KeyedJaggedTensor(
        keys=["user", "item", "history"],
        values=torch.cat([batch["user"], batch["item"], history]),
        lengths=torch.cat([ones, ones, offsets.diff()]),
    )


def shard(model: Model) -> DistributedModelParallel:
    apply_optimizer_in_backward(RowWiseAdagrad, model.tables.parameters(), {"lr": 0.1})
    # Left to itself, the planner would copy tables as small as these to every rank.
    constraints = {name: ParameterConstraints(sharding_types=["table_wise"]) for name in FEATURES}
    planner = EmbeddingShardingPlanner(Topology(dist.get_world_size(), "cpu"), constraints=constraints)
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(model, sharders, dist.group.WORLD)
    return DistributedModelParallel(model, device=torch.device("cpu"), plan=plan, sharders=sharders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-rows", type=int, default=1 << 18, help="in each of the two tables")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = shard(Model(args.table_rows))
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    dense_optimizer = KeyedOptimizerWrapper(dense, lambda parameters: torch.optim.Adagrad(parameters, lr=0.05))
    optimizer = CombinedOptimizer([model.fused_optimizer, dense_optimizer])

    def describe(step: int) -> dict[str, Any]:
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}

    def save(step: int) -> None:
        with torchwick.checkpoint(step) as folder:
            dcp_save(describe(step), checkpoint_id=folder)

    # A table's optimizer state is listed only by the rank that has the table. DCP can move it to another.
    step = 0
    folder = torchwick.load_folder()
    if folder:
        state = describe(step)
        dcp_load(state, checkpoint_id=folder)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]

    buckets = {feature: args.table_rows for features in FEATURES.values() for feature in features}
    for batch in torchwick.batches(args.batch_size, list(buckets), hash=buckets, shuffle=True):
        loss = model(to_features(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        torchwick.report(loss=loss)
        if step % args.save_every == 0:
            save(step)
    save(step)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
