"""Saves one file several times, and measures how long each save takes from its end to its commit."""

import os
import sys
import time
from pathlib import Path

import torchwick

folder, mebibytes, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
content = os.urandom(1 << 20)
for number in range(1, rounds + 1):
    with torchwick.checkpoint() as target, (target / "model").open("wb") as file:
        file.writelines([content] * mebibytes)
    began = time.time()
    while not (folder / f"committed-{number}").exists():
        time.sleep(0.005)
    print("measured write", mebibytes / (time.time() - began))
