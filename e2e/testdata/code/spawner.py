"""Starts its own two workers, which use the rank's MASTER_PORT. The first attempt dies after step 25."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import torchwick


def work(rank, through_sdk):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer, file = torch.optim.SGD(model.parameters(), 0.01), Path(os.environ["TORCHWICK_CHECKPOINT_DIR"], "step.pt")
    start = (torchwick.load() or 0) if through_sdk else torch.load(file) if file.exists() else 0
    print(f"worker {rank} starts at {start}")
    for step in range(start + 1, 31):
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()
        if step % 10 == 0 and through_sdk:
            torchwick.save(step)
        elif step % 10 == 0 and rank == 0:
            torch.save(step, file)
        if step == 25 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os._exit(9)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(work, args=("sdk" in sys.argv,), nprocs=2, start_method=sys.argv[1])
