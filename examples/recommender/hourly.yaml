name: recommender
script: train.py
store: .torchwick
nproc_per_node: 2
resources: {memory: 5g}
data: {path: ".torchwick/events/dt={date}/hour={hour}", min_rows: 1000}
hourly: {start: 2026-03-01T00}
gate: {metric: auc, min: 0.55, max_drop: 0.02}
# Store only the rows that have changed, and serve the model without its optimizer.
checkpoints: {incremental: true}
publish: {include: ["model.*", "items.*"], incremental: true}
