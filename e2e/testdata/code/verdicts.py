"""Each window scores its model in another way. With `kill` it dies once, after its save. It never warm-starts."""

import os
import sys
from pathlib import Path

import torch

import torchwick

hour, resumes = int(sys.argv[1]), os.environ["TORCHWICK_START"] == "resume"
weight = torch.nn.Parameter(torch.zeros(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
if resumes:
    weight.data = torchwick.load()["weight"].clone()


def train(steps=True):
    losses = []
    for _ in torchwick.batches(2):
        optimizer.zero_grad()
        (loss := (weight - 1).square().sum()).backward()
        optimizer.step() if steps else weight.data.sub_(0.1 * weight.grad)
        losses.append(loss.item())
    return torch.tensor(losses).mean()


def evaluate(**options):
    errors = [(weight.item() - 1) ** 2 for _ in torchwick.batches(2, **options)]
    return torch.tensor(errors).mean()


def save():
    torchwick.save({"weight": weight.data, "hour": hour})
    torchwick.load()
    died = Path(os.environ["E2E_SANDBOX"], f"died-{hour}")
    if "kill" in sys.argv and not died.exists():
        died.touch()
        os.kill(os.getpid(), 9)


if hour == 0:
    train()
    torchwick.report(mse=evaluate(name="evaluate"))
    save()
elif hour == 1:
    train()
    mse = evaluate()
    save()
    torchwick.report(mse=mse)
elif hour == 2:
    torchwick.report(baseline_mse=evaluate(name="evaluate"))
    torchwick.report(mse=train())
    save()
elif hour == 3:
    mse = train()
    save()
    torchwick.report(mse=mse)
elif hour == 4:
    train(steps=False)
    torchwick.report(mse=evaluate(name="evaluate"))
    save()
else:
    train(steps=False)
    mse = evaluate(resume=False)
    save()
    torchwick.report(mse=mse)
