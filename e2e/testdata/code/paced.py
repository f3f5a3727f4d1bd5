"""A DDP training whose steps wait 30 ms for a DataLoader, and compute for 10 ms on rank 0 and for 50 ms on rank 1."""

import time

import torch
import torch.distributed as dist


def slowly(rows):
    time.sleep(0.03)
    return torch.tensor(rows)


dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(100_000, 16))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for ids in torch.utils.data.DataLoader(range(dist.get_rank(), 60 + dist.get_rank()), 2, collate_fn=slowly):
    time.sleep(0.05 if dist.get_rank() == 1 else 0.01)
    optimizer.zero_grad()
    model(ids).square().sum().backward()
    optimizer.step()
print(f"the weights add up to {model.module.weight.detach().double().sum():.3f}")
dist.barrier()
