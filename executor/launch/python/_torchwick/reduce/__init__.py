"""A faster way for DDP to average gradients on CPUs than Gloo's, which sends them all through TCP.

ddp.py decides whether it applies, and hook.py takes DDP's buckets. exchange.py averages one bucket, with the ranks of
the same executor through peers.py, and with other executors through leaders.py.
"""
