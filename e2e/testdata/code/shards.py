"""Saves a sharded state without per_rank, or prints the one that it has loaded."""

import argparse

import torch
import torch.distributed as dist
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torchwick

dist.init_process_group("gloo")
state = torchwick.load()
table = torch.nn.Embedding(4, 1)
table.weight.data = torch.zeros(4, 1) if state else torch.arange(4.0)[:, None]
fully_shard(table, mesh=init_device_mesh("cpu", (2,)))
if state:
    table.load_state_dict(state["fsdp"])
    own = state["inside"].table.local_shards()[0].tensor
    print("loaded", table.weight.full_tensor().flatten().tolist(), own.flatten().tolist())
else:
    legacy = sharded_tensor.full(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), (2, 1), float(dist.get_rank()))
    for part in [argparse.Namespace(table=legacy), table.state_dict()]:
        torchwick.save(part)
        assert len(list(torchwick.load_folder().glob("rank-*"))) == 1
    torchwick.save({"fsdp": table.state_dict(), "inside": argparse.Namespace(table=legacy)})
dist.barrier()
dist.destroy_process_group()
