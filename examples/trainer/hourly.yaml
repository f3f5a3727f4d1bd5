# `make demo` writes these clicks.
name: trainer
script: train.py
args: [--clicks, "{input.clicks}", --init-from, "{parent_dir}", --out, "{checkpoint_dir}"]
store: .torchwick
nproc_per_node: 2
inputs: {clicks: "../ctr/.torchwick/clicks/dt={date}/hour={hour}"}
hourly: {start: 2026-03-01T00, marker: "../ctr/.torchwick/clicks/dt={date}/hour={hour}/_SUCCESS"}
