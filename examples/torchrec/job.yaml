name: torchrec
script: train.py
store: .torchwick
nproc_per_node: 2
resources: {memory: 3g}
data: {path: .torchwick/events}
checkpoints: {incremental: true}
