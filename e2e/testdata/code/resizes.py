"""A training whose state counts how often each row has been trained on, and how many rows each step has had.

Its arguments are the number of rows, and options: `sharded` splits the model over the ranks, `per_rank` saves state
that cannot be resized, and `folder` saves without the SDK. Until the sandbox's gate opens it gets ever slower, so that
it never runs out of rows. With `steady` it makes a step a second.
"""

import collections
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import torchwick

rows, options = int(sys.argv[1]), sys.argv[2:]
gate, file = Path(os.environ["E2E_SANDBOX"], "gate"), Path(os.environ["TORCHWICK_CHECKPOINT_DIR"], "state.pt")
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(64, 4), torch.nn.Linear(4, 1))
if "sharded" in options:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    parallel = fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
else:
    parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
state = (file.exists() and torch.load(file)) if "folder" in options else torchwick.load()
if state:
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
else:
    state = {"trained": torch.zeros(rows, dtype=torch.int64), "sizes": [], "worlds": []}


def save():
    state.update(model=model.state_dict(), optimizer=optimizer.state_dict())
    if "folder" not in options:
        torchwick.save(state, step=len(state["sizes"]), per_rank="per_rank" in options)
    elif dist.get_rank() == 0:
        torch.save(state, file)


for step, batch in enumerate(torchwick.batches(global_batch_size=24, columns=["id"], shuffle=True)):
    optimizer.zero_grad()
    (parallel(batch["id"] % 64)[:, 0] - batch["id"] % 3).square().mean().backward()
    optimizer.step()
    counts = torch.bincount(batch["id"], minlength=rows)
    dist.all_reduce(counts)
    state["trained"] += counts
    state["sizes"].append(int(counts.sum()))
    if state["worlds"][-1:] != [dist.get_world_size()]:
        state["worlds"].append(dist.get_world_size())
    if len(state["sizes"]) % 3 == 0:
        save()
    if not gate.exists():
        time.sleep(1 if "steady" in options else 0.05 + step / 100)
save()
times = dict(sorted(collections.Counter(state["trained"].tolist()).items()))
print(f"rows by times trained: {times}, step sizes: {set(state['sizes'])}, worlds: {state['worlds']}")
dist.barrier()
dist.destroy_process_group()
