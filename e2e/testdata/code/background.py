"""Saves in the background, in the way that its window names. The rank dies in the middle of the second save.

The restart prints the steps that the checkpoint's files are from.
"""

import concurrent.futures
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

how, folder = sys.argv[2:][int(sys.argv[1])], Path(os.environ["TORCHWICK_CHECKPOINT_DIR"])
rank_pid, top = os.getpid(), Path(os.environ["E2E_SANDBOX"])
weight = torch.nn.Parameter(torch.ones(1))
optimizer, second = torch.optim.SGD([weight], 0.1), torch.optim.SGD([weight], 0.1)

if os.environ["TORCHWICK_START"] == "resume":
    found = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    print(
        how,
        "resumed with",
        *(f"{name}={torch.load(folder / name)[0]:.0f}" if name.endswith(".pt") else name for name in found),
    )
    optimizer.step()
    (folder / "done").write_text(how)
    sys.exit()


def pause(step):
    """Lets training go on for a while."""
    time.sleep(0.3)
    if step == 2:
        os.kill(rank_pid, 9)
        time.sleep(60)


def save(step):
    torch.save(torch.full((1 << 16,), step), folder / "model.pt")
    pause(step)
    torch.save(torch.full((1 << 16,), step), folder / "optimizer.pt")


class SlowWriter(dcp.FileSystemWriter):
    def finish(self, *arguments, **options):
        pause(int(Path(self.path).name))
        super().finish(*arguments, **options)


def save_between_optimizers(step):
    torch.save(torch.full((1,), step), folder / "model.pt")
    second.step()
    pause(step)
    torch.save(torch.full((1,), step), folder / "optimizer.pt")


def save_over_several_steps(step):
    torch.save(torch.full((1,), step), folder / "model.pt")
    if step == 2:
        optimizer.step()
    pause(step)
    torch.save(torch.full((1,), step), folder / "optimizer.pt")
    (folder / "_SUCCESS").touch()


pool = concurrent.futures.ThreadPoolExecutor(1)
begin = {
    "thread": lambda step: threading.Thread(target=save, args=[step]).start(),
    "pool": lambda step: pool.submit(save, step),
    "process": lambda step: multiprocessing.get_context("fork").Process(target=save, args=[step]).start(),
    "dcp": lambda step: dcp.async_save({"w": weight}, storage_writer=SlowWriter(folder / str(step)), no_dist=True),
    "optimizers": save_between_optimizers,
    "marker": save_over_several_steps,
}[how]
optimizer.step()
begin(1)
deadline = time.monotonic() + 60
while not list(top.glob(f"*/background/runs/*/checkpoints/*-w{os.environ['TORCHWICK_WINDOW']}-*")):
    assert time.monotonic() < deadline, "the first save is not committed"
    optimizer.step()
    time.sleep(0.01)
begin(2)
while True:
    optimizer.step()
    time.sleep(0.01)
