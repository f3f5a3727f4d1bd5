"""Trains until it is stopped. Rank 0 notes each step in a journal as `PID STEP SECONDS WORLD_SIZE`.

A step sleeps in place of computing, since four executors and their cluster share one machine.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEP_SECONDS = 0.1
SAVE_EVERY = 10

journal, saved = Path(sys.argv[1]), Path(sys.argv[1] + ".pt")
under_torchwick = "TORCHWICK_RUN" in os.environ
dist.init_process_group("gloo")
if under_torchwick:
    import torchwick

    state = torchwick.load()
else:
    state = torch.load(saved) if saved.exists() else None
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if state:
    model.load_state_dict(state["model"])
parallel = torch.nn.parallel.DistributedDataParallel(model)
for step in itertools.count(state["step"] + 1 if state else 1):
    time.sleep(STEP_SECONDS)
    optimizer.zero_grad()
    parallel(torch.randn(8, 256)).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        with journal.open("a") as file:
            print(os.getpid(), step, time.time(), dist.get_world_size(), file=file)
    state = {"model": model.state_dict(), "step": step}
    if step % SAVE_EVERY == 0 and under_torchwick:
        torchwick.save(state, step=step)
    elif step % SAVE_EVERY == 0 and dist.get_rank() == 0:
        torch.save(state, saved.with_suffix(".new"))
        saved.with_suffix(".new").replace(saved)
