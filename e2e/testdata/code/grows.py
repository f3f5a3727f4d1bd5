"""Learns a window's ids, and trains the rows of its first hundred."""

import torch

import torchwick

state = torchwick.load()
ids = torchwick.Vocabulary()
if state:
    ids.load_state_dict(state["ids"])
ids.learn("id")
model = torch.nn.Embedding(len(ids), 16, sparse=True)
optimizer = torch.optim.Adagrad(model.parameters())
if state:
    torchwick.load_grown(state, model=model, optimizer=optimizer)
model(next(torchwick.batches(100, vocabulary={"id": ids}))["id"]).sum().backward()
optimizer.step()
torchwick.save({"ids": ids.state_dict(), "model": model.state_dict(), "optimizer": optimizer.state_dict()})
