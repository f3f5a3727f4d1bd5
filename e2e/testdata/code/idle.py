"""Stands in for a training where a test needs ranks, but no torch.

Each attempt says how many saves it has inherited, adds one, and waits for the sandbox's gate.
With the argument `stubborn`, rank 1 resists being stopped.
"""

import os
import sys
import time
from pathlib import Path

from stubborn import stubborn

rank = int(os.environ["RANK"])
folder = Path(os.environ["TORCHWICK_CHECKPOINT_DIR"])
own_save = folder / f"save-{os.environ['TORCHELASTIC_RESTART_COUNT']}"

if rank == 1 and "stubborn" in sys.argv:
    stubborn()
inherited = [save for save in folder.glob("save-*") if save != own_save]
print(f"start {os.environ['TORCHWICK_START']} at {len(inherited)} of {os.environ['WORLD_SIZE']} ranks")
if rank == 0:
    own_save.write_text("weights")
    (folder / "_SUCCESS").touch()
while not Path(os.environ["E2E_SANDBOX"], "gate").exists():
    time.sleep(0.05)
