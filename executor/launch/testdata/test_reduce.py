"""Holds the exchange of gradients to Gloo's, on real DDP modules in forked ranks. SEED and CASES vary the cases."""

import contextlib
import copy
import datetime
import inspect
import io
import itertools
import os
import random
import signal
import socket
import sys
import tempfile
import time
import traceback
import unittest
import unittest.mock
import warnings

import torch
import torch._dynamo
import torch.distributed as dist
from _torchwick import gloo
from _torchwick.reduce import exchange, hook, peers, rows, tables
from _torchwick.reduce.channels import Channels
from _torchwick.reduce.ddp import FastReduce
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel as DDP

from torchwick._timing import waits

SEED = int(os.environ.get("SEED", "0"))
CASES = int(os.environ.get("CASES", "8"))

# These are small, so that small models go through many pieces and both ways of adding.
MEMORY_BYTES = 80 << 10
hook.LEAST_TABLE_BYTES = 16 << 10
tables.OWN_PART_BYTES = 40 << 10
hook.STEPS_BETWEEN_LOOKS = 1
peers.SMALL_BYTES = 512

torch.set_num_threads(1)
warnings.simplefilter("ignore")


def executor_files(ranks):
    """What the agent gives each of an executor's ranks."""
    with tempfile.TemporaryFile() as memory:
        memory.truncate(MEMORY_BYTES)
        files = [{"gradients": os.dup(memory.fileno())} for _ in range(ranks)]
    for one, other in itertools.combinations(range(ranks), 2):
        ends = socket.socketpair(type=socket.SOCK_SEQPACKET)
        files[one][f"peer-{other}"], files[other][f"peer-{one}"] = (end.detach() for end in ends)
    return files


def run_ranks(work, executors=1, ranks=2, why_off="", timeout=60):
    """Calls work in each rank, and returns their exit codes."""
    size = executors * ranks
    files = [own for _ in range(executors) for own in executor_files(ranks)]
    with tempfile.TemporaryDirectory() as folder:
        children = []
        for rank in range(size):
            children.append(os.fork())
            if children[-1] != 0:
                continue
            try:
                signal.alarm(60 + 10 * CASES)
                close_all(files[:rank] + files[rank + 1 :])
                os.environ.update(TORCHWICK_PLACE=f"{rank % ranks} {rank} {size}", LOCAL_WORLD_SIZE=str(ranks))
                os.environ["GLOO_SOCKET_IFNAME"] = "lo"
                gloo.guard_teardown()
                FastReduce(Channels(files[rank]), why_off).attach()
                sys.stderr = io.StringIO()
                limit = datetime.timedelta(seconds=timeout)
                dist.init_process_group("gloo", f"file://{folder}/store", limit, size, rank)
                work()
                os._exit(0)
            except BaseException:
                traceback.print_exc(file=sys.__stderr__)
                os._exit(1)
        close_all(files)
        return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]


def close_all(files):
    for own in files:
        for descriptor in own.values():
            os.close(descriptor)


def assert_said(text):
    assert dist.get_rank() > 0 or text in sys.stderr.getvalue(), sys.stderr.getvalue()


class Case:
    """All ranks draw the same."""

    def __init__(self, number):
        draw = random.Random(f"{SEED} {number}")
        self.seed = draw.getrandbits(32)
        # The first cases have each loop and each type once.
        loops = ["plain", "no_sync", "join", "join and recount", "unused", "two modules", "static", "views"]
        self.loop = loops[number % len(loops)]
        # Gloo has no bfloat16 in torch 2.1, so DDP cannot even be constructed with it there.
        dtypes = [torch.float32, torch.bfloat16 if torch.__version__ >= "2.2" else torch.float32, torch.float64]
        self.dtype = dtypes[(number + SEED) % len(dtypes)]
        self.rows = draw.randint(3000, 6000)
        self.width = draw.choice([3, 8, 16, 21])
        self.ids = draw.choice([1, 30, 600])
        self.has_penalty = draw.random() < 0.2
        self.bucket_mib = draw.choice([0.001, 25])
        self.steps = [draw.randint(1, 4) if "join" in self.loop else 4 for _ in range(dist.get_world_size())]
        # Torch's reducer has no sparse gradients with these.
        self.is_sparse = self.loop not in ("unused", "static", "join", "join and recount")


class Model(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.has_penalty = case.has_penalty
        self.table = nn.Embedding(case.rows, case.width)
        self.sparse = nn.Embedding(50 * case.ids, case.width, sparse=case.is_sparse, padding_idx=0)
        self.towers = nn.ModuleList(nn.Linear(case.width, 7) for _ in range(2))
        self.to(case.dtype)

    def forward(self, ids, sparse_ids, towers):
        mixed = self.table(ids) * self.sparse(sparse_ids) + self.table(ids)
        loss = sum(self.towers[tower](mixed).square().mean() for tower in towers)
        return loss + 1e-3 * self.table.weight.square().sum() if self.has_penalty else loss


def gradients_of_each_step(case, group):
    torch.manual_seed(case.seed)
    options = {
        "process_group": group,
        "bucket_cap_mb": case.bucket_mib,
        "find_unused_parameters": case.loop == "unused",
        "static_graph": case.loop == "static",
        "gradient_as_bucket_view": case.loop == "views",
    }
    if "batched_grad_copy" in inspect.signature(DDP).parameters:
        options["batched_grad_copy"] = case.seed % 2 == 1
    models = [DDP(Model(case), **options) for _ in range(2 if case.loop == "two modules" else 1)]
    torch.manual_seed(case.seed + dist.get_rank())

    def backward(step):
        ids = torch.randint(case.rows, (case.ids,))
        # In the third step every rank's batch is all padding, and in the second only the first rank's.
        is_padding = step == 2 or (step == 1 and dist.get_rank() == 0)
        sparse_ids = torch.randint(1 if is_padding else 50 * case.ids, (case.ids,))
        towers = [int(torch.randint(2, ()))] if case.loop == "unused" else [0, 1]
        # The fourth step touches no row at all.
        sum(model(ids, sparse_ids, towers) * (step != 3) for model in models).backward()

    found = []
    joining = models[0].join(divide_by_initial_world_size=case.loop == "join") if "join" in case.loop else None
    with joining or contextlib.nullcontext():
        for step in range(case.steps[dist.get_rank()]):
            for model in models:
                model.zero_grad(set_to_none=step % 2 == 0)
            if case.loop == "no_sync":
                with models[0].no_sync():
                    backward(step)
            backward(step)
            found.append([copy.deepcopy(p.grad) for model in models for p in model.parameters()])
    return found


def dense(gradients):
    return [None if gradient is None else gradient.to_dense() for gradient in gradients]


def compare_with_gloo():
    # DDP on any group but the default one is left to Gloo.
    oracle = dist.new_group()
    touched = []
    begin_touched = exchange.Exchange.begin_touched

    def note_touched(*arguments):
        touched.append(begin_touched(*arguments))
        return touched[-1]

    exchange.Exchange.begin_touched = note_touched
    for case in map(Case, range(CASES)):
        waits.exchange = 0
        expected = gradients_of_each_step(case, oracle)
        assert waits.exchange == 0
        found = gradients_of_each_step(case, None)
        assert waits.exchange > 0, vars(case)
        for ours, gloos in zip(found, expected):
            for one, other in zip(ours, gloos):
                assert_equal_but_for_rounding(one, other, case)
        shared_steps = [dense(step) for step in found[: min(case.steps)]]
        first_ranks = [shared_steps]
        dist.broadcast_object_list(first_ranks)
        torch.testing.assert_close(shared_steps, first_ranks[0], rtol=0, atol=0)
    again = gradients_of_each_step(case, None)
    torch.testing.assert_close([*map(dense, found)], [*map(dense, again)], rtol=0, atol=0)
    assert any(touched) and not all(touched), "the cases must have tables with few rows touched, and with many"
    dist.barrier()


def assert_equal_but_for_rounding(ours, gloos, case):
    assert (ours is None) == (gloos is None), vars(case)
    if ours is None:
        return
    if gloos.is_sparse:
        assert ours.is_coalesced() and torch.equal(ours.indices(), gloos.coalesce().indices()), vars(case)
    gloos = gloos.to_dense()
    rounding = 16 * torch.finfo(case.dtype).eps * float(gloos.abs().max())
    torch.testing.assert_close(ours.to_dense(), gloos, rtol=0, atol=rounding, msg=lambda text: f"{text} {vars(case)}")


def train(model):
    """Each rank's gradient is its number, so the average is known."""
    model.zero_grad()
    model(torch.full((1, 1), float(dist.get_rank()))).sum().backward()
    return float(model.module.weight.grad)


def linear():
    return nn.Linear(1, 1, bias=False)


class AgainstGloo(unittest.TestCase):
    def check(self, executors, ranks):
        self.assertEqual([0] * executors * ranks, run_ranks(compare_with_gloo, executors, ranks))

    def test_two_ranks(self):
        self.check(1, 2)

    def test_three_ranks(self):
        self.check(1, 3)

    def test_five_ranks(self):
        self.check(1, 5)

    def test_two_executors_of_two_ranks(self):
        self.check(2, 2)

    def test_three_executors_of_one_rank(self):
        self.check(3, 1)


class ALargeTable(unittest.TestCase):
    """DDP is spared the copy of its gradient out of the bucket."""

    def check(self, meddle):
        def gradients(group):
            torch.manual_seed(0)
            layers = nn.Sequential(nn.Embedding(5000, 5), nn.Embedding(5000, 5))
            layers.forward = lambda ids: layers[0](ids) * layers[1](ids)
            model = DDP(layers, process_group=group, bucket_cap_mb=0.01)
            found = []
            for step in range(3):
                model.zero_grad(set_to_none=step != 2)
                loss = model(torch.tensor([step, 100 + dist.get_rank(), 4999])).sum()
                meddle(layers)
                loss.backward()
                found.append([table.weight.grad for table in layers])
            # These are no copies, so a later step would show in them if they were the buckets' memory.
            return found

        def work():
            with unittest.mock.patch.object(
                tables.Original, "put", autospec=True, side_effect=tables.Original.put
            ) as put:
                torch.testing.assert_close(gradients(None), gradients(dist.new_group()))
            assert put.call_count == 6
            dist.barrier()

        self.assertEqual([0, 0], run_ranks(work))
        self.assertEqual([0] * 4, run_ranks(work, executors=2))

    def test_a_gradient_that_the_script_keeps_stays_as_it_was(self):
        self.check(lambda _: None)

    def test_a_change_after_ddp_has_taken_a_gradient_is_dropped_as_under_gloo(self):
        def meddle(layers):
            # The second table's gradient is ready before the first one's.
            def spoil(_):
                layers[1].weight.grad.add_(1)
                handle.remove()

            handle = layers[0].weight.register_hook(spoil)

        self.check(meddle)


class ASparseTable(unittest.TestCase):
    def test_the_rows_of_all_ranks_are_prefetched_once_ddp_is_done_and_stay_as_they_are(self):
        def work():
            model = DDP(nn.Embedding(100, 4, sparse=True))
            before = model.module.weight.detach().clone()
            seen = []

            def note(table, gradient, prefetch=rows.prefetch):
                prefetch(table, gradient)
                seen.append((gradient._indices().tolist(), table.grad._indices().tolist()))

            with unittest.mock.patch.object(rows, "prefetch", note):
                model(torch.tensor([7, 50 + dist.get_rank()])).sum().backward()
            assert seen == [([[7, 50, 51]], [[7, 50, 51]])], seen
            assert torch.equal(model.module.weight, before)
            dist.barrier()

        self.assertEqual([0, 0], run_ranks(work))


class StandingAside(unittest.TestCase):
    def test_a_hook_of_the_script_takes_over_even_after_a_step(self):
        def work():
            def doubled(state, bucket):
                return allreduce_hook(None, bucket).then(lambda future: future.value() * state)

            model = DDP(linear())
            assert train(model) == 0.5
            assert_said("through shared memory")
            model.register_comm_hook(2, doubled)
            assert train(model) == 1
            assert_said("a communication hook of its own")
            with self.assertRaisesRegex(RuntimeError, "only be called once"):
                model.register_comm_hook(2, doubled)
            model = DDP(linear())
            model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
            waits.exchange = 0
            assert train(model) == 0.5 and waits.exchange == 0
            assert train(copy.deepcopy(DDP(linear()))) == 0.5
            dist.barrier()

        self.assertEqual([0, 0], run_ranks(work))

    def check(self, reason, prepare=lambda: None, **options):
        def work():
            prepare()
            assert train(DDP(linear())) == 0.5 and waits.exchange == 0
            assert_said("in torch's own way: " + reason)
            dist.barrier()

        self.assertEqual([0, 0], run_ranks(work, **options))

    def test_the_switch(self):
        self.check("it is off", why_off="it is off")

    def test_an_unknown_torch(self):
        self.addCleanup(setattr, torch, "__version__", torch.__version__)
        torch.__version__ = "3.0.0"
        self.check("python.fast_reduce has not been tested with torch 3.0.0")

    def test_one_rank_that_cannot(self):
        def lose_numpy():
            def fail(_):
                raise RuntimeError("Numpy is not available")

            if dist.get_rank() == 1:
                torch.Tensor.numpy = fail

        self.check("another rank", lose_numpy)

    def test_nothing_to_gain(self):
        self.check("each executor has one rank", executors=2, ranks=1)


class Faults(unittest.TestCase):
    def test_a_dead_peer_is_noticed_though_its_child_lives_on(self):
        def work():
            model = DDP(linear())
            dist.barrier()
            if dist.get_rank() == 1:
                if os.fork() == 0:
                    time.sleep(5)
                    os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)
            with self.assertRaisesRegex(RuntimeError, "rank 1 has closed its connection"):
                train(model)

        self.assertEqual([0, -signal.SIGKILL], run_ranks(work, timeout=3))

    def test_a_late_peer_is_awaited_asleep_until_the_timeout(self):
        def work():
            model = DDP(linear())
            if dist.get_rank() == 1:
                time.sleep(4)
                return
            began = time.process_time()
            with self.assertRaisesRegex(RuntimeError, "rank 1 has not come within the process group's timeout of 2 s"):
                train(model)
            assert time.process_time() - began < 1

        self.assertEqual([0, 0], run_ranks(work, timeout=2))

    def test_gradients_of_different_modules_are_never_added(self):
        def work():
            models = [DDP(linear()), DDP(linear())]
            with self.assertRaisesRegex(RuntimeError, "has other gradients"):
                train(models[dist.get_rank()])
            with self.assertRaisesRegex(RuntimeError, "out of step"):
                train(models[1 - dist.get_rank()])

        self.assertEqual([0, 0], run_ranks(work))

    def test_a_signal_handler_can_exit_while_its_rank_waits(self):
        def work():
            model = DDP(linear())
            if dist.get_rank() == 0:
                signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                with self.assertRaises(SystemExit):
                    train(model)
            dist.barrier()

        self.assertEqual([0, 0], run_ranks(work))
