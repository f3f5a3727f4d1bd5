"""Elastic torchrun inside four PySpark tasks. Its arguments are a script and the script's.

The rendezvous is on the driver, so that any executor may go. Its waits are far shorter than torchrun's defaults.
"""

import subprocess
import sys

import torch.distributed
from pyspark import SparkContext

rendezvous = torch._C._distributed_c10d.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
options = [
    "--nnodes=2:4",
    "--max-restarts=1000",
    "--local-addr=127.0.0.1",
    "--rdzv-backend=c10d",
    f"--rdzv-endpoint=127.0.0.1:{rendezvous.port}",
    "--rdzv-conf=is_host=0,last_call_timeout=1,keep_alive_interval=1",
]
# By default the ranks use the rendezvous store again after a restart, and hang on the addresses of those before them.
command = [
    "env",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1",
    sys.executable,
    "-m",
    "torch.distributed.run",
    *options,
    *sys.argv[1:],
]
SparkContext().parallelize(range(4), 4).map(lambda _: subprocess.check_call(command)).collect()
