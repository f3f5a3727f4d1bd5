"""Ranks items for a user with a published model, as a serving host would. It needs no torchwick."""

from __future__ import annotations

import argparse
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from model import TwoTowers


def load(folder: Path) -> tuple[TwoTowers, dict[str, int]]:
    """Returns the model, and the row of each item that it knows."""
    tensors = {}
    # The folder may be a link that moves to each new version. It is resolved once, so that all files are of one.
    for file in folder.resolve().glob("state-*.safetensors"):
        tensors.update(safetensors.torch.load_file(file))
    weights = {name.removeprefix("model."): tensor for name, tensor in tensors.items() if name.startswith("model.")}
    if not weights:
        raise SystemExit(f"{folder} holds no model: fetch one with `torchwick checkpoints get published`")
    with torch.device("meta"):
        model = TwoTowers(len(weights["users.weight"]), len(weights["items.weight"]))
    model.load_state_dict(weights, assign=True)
    text = tensors["items.text"].numpy().tobytes()
    ends = tensors["items.ends"].tolist()
    return model, {text[start:end].decode(): row for row, (start, end) in enumerate(zip([0, *ends], ends), 1)}


def user_row(user: str, rows: int) -> int:
    """Spark's pmod(xxhash64(user), rows), as the training has it."""
    return int.from_bytes(xxhash.xxh64_digest(user.encode(), seed=42), "big", signed=True) % rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("user")
    parser.add_argument("items", nargs="+", help="the candidates")
    parser.add_argument("--history", nargs="*", default=[], help="the items that the user has chosen before")
    args = parser.parse_args()
    model, item_rows = load(args.folder)
    user = torch.tensor([user_row(args.user, model.users.num_embeddings)])
    history = torch.tensor([item_rows.get(item, 0) for item in args.history], dtype=torch.int64)
    items = torch.tensor([item_rows.get(item, 0) for item in args.items])
    with torch.no_grad():
        scores = model(user, history, torch.tensor([0, len(history)]), items)[0]
    for score, item in sorted(zip(scores.tolist(), args.items), reverse=True):
        print(f"{item} {score:.3f}")


if __name__ == "__main__":
    main()
