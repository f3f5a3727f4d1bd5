"""Vocabulary and load_grown, with no agent. Plain Python and a training that never grew are the oracles."""

import collections
import contextlib
import copy
import io
import os
import random
import tempfile
import traceback
import unittest
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch import nn

import torchwick
from torchwick import _parquet, _rows, _tracker, _vocabulary


class Sandbox(unittest.TestCase):
    def setUp(self):
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ["TORCHWICK_CHECKPOINT_DIR"] = str(self.top / "saves")
        self.said = self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        self.become()

    def become(self, rank=0, world=1):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
        _tracker.current = _tracker.Tracker()
        _vocabulary.begun_empty.clear()

    def window(self, *tables, folder=""):
        data = Path(tempfile.mkdtemp(dir=self.top))
        (data / folder).mkdir(exist_ok=True)
        for number, table in enumerate(tables):
            pq.write_table(pa.table(table), data / folder / f"part-{number}", row_group_size=17)
        os.environ["TORCHWICK_DATA"] = str(data)
        _rows.read_shards.cache_clear()


def every_id(vocabulary):
    return vocabulary.ids(range(len(vocabulary)))


class Vocabularies(Sandbox):
    def random_window(self, draw, pool, kind):
        def some(count):
            return [draw.choice([None, *pool[: draw.randint(1, len(pool))]]) for _ in range(count)]

        tables = []
        for rows in [draw.choice([0, 1, 40]), draw.randint(5, 90)]:
            histories = [draw.choice([None, some(draw.randint(0, 4))]) for _ in range(rows)]
            tables.append({"item": pa.array(some(rows), kind), "history": pa.array(histories, pa.list_(kind))})
        self.window(*tables)
        items = [item for table in tables for item in table["item"].to_pylist()]
        return items, [item for table in tables for item in table["history"].flatten().to_pylist()]

    def test_ids_keep_their_rows_whatever_the_number_of_ranks(self):
        self.addCleanup(setattr, _parquet, "READ_ROWS", _parquet.READ_ROWS)
        for seed in range(30):
            draw = random.Random(seed)
            _parquet.READ_ROWS = draw.randint(5, 50)
            texts = ["", "é\0", "x" * 70, *(f"item-{n}" for n in range(60))]
            numbers = [0, -1, 2**63 - 1, -(2**63), *range(1, 60)]
            pool, kind = draw.choice([(texts, pa.string()), (numbers, pa.int64()), (range(-9, 50), pa.int16())])
            options = {"min_count": draw.randint(1, 4), "max_rows": draw.choice([None, 25])}
            state = None
            before = [None]
            for _ in range(3):
                items, history = self.random_window(draw, draw.sample(pool, 40), kind)
                found = []
                for world in (draw.randint(2, 5), 1):
                    self.become(draw.randrange(world), world)
                    vocabulary = torchwick.Vocabulary(**options)
                    if state:
                        vocabulary.load_state_dict(state)
                    self.assertEqual(vocabulary.learn("item", "history"), len(vocabulary) - len(before))
                    found.append(every_id(vocabulary))
                self.assertEqual(found[0], found[1], seed)
                self.assertEqual(0, vocabulary.learn("item", "history"), "a restart adds nothing")
                self.check_learned(before, found[0], collections.Counter(items + history), **options)
                self.check_rows(vocabulary, items, history)
                torchwick.save(vocabulary.state_dict())
                state = torchwick.load()
                before = found[0]

    def check_learned(self, before, after, counts, min_count, max_rows):
        self.assertEqual(before, after[: len(before)])
        self.assertEqual(len(after), len(set(after)))
        due = sorted((n for item, n in counts.items() if item not in before and n >= min_count), reverse=True)
        room = max_rows and max_rows - len(before)
        self.assertEqual(due[:room], [counts[item] for item in after[len(before) :]])

    def check_rows(self, vocabulary, items, history):
        rows = collections.defaultdict(int, {item: row for row, item in enumerate(every_id(vocabulary))})
        both = {"item": vocabulary, "history": vocabulary}
        [batch] = torchwick.batches(1000, vocabulary=both, fill=0, resume=False)
        self.assertEqual([rows[item] for item in items], batch["item"].tolist())
        self.assertEqual([rows[item] for item in history], batch["history"][0].tolist())
        self.assertEqual([rows[item] for item in items], vocabulary(items).tolist())
        [raw] = torchwick.batches(1000, ["history"], fill=0, resume=False)
        values, offsets = raw["history"]
        mapped, same_offsets = vocabulary(raw["history"])
        self.assertEqual([rows[item] for item in getattr(values, "tolist", lambda: values)()], mapped.tolist())
        self.assertIs(offsets, same_offsets)

    def test_ranks_with_a_process_group_add_their_counts_up(self):
        self.random_window(random.Random(0), [f"item-{n}" for n in range(80)], pa.string())
        alone = torchwick.Vocabulary(min_count=3)
        self.assertGreater(alone.learn("item", "history"), 5)
        children = []
        for rank in range(3):
            children.append(os.fork())
            if children[-1] == 0:
                try:
                    self.become(rank, 3)
                    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
                    _vocabulary.all_spans = None
                    dist.init_process_group("gloo", f"file://{self.top}/store", rank=rank, world_size=3)
                    together = torchwick.Vocabulary(min_count=3)
                    together.learn("item", "history")
                    dist.barrier()
                    os._exit(every_id(together) != every_id(alone))
                except BaseException:
                    print(traceback.format_exc(), flush=True)
                    os._exit(1)
        self.assertEqual([0, 0, 0], [os.waitpid(child, 0)[1] for child in children])

    def test_it_can_be_saved_as_it_is_and_counts_partition_folders(self):
        self.window({"x": [1, 2]}, {"x": [3]}, folder="shop=7")
        shops = torchwick.Vocabulary(min_count=3)
        shops.learn("shop")
        torchwick.save({"shops": shops})
        loaded = torchwick.load()["shops"]
        self.assertEqual([[1, 0]], loaded(torch.tensor([[7, 8]], dtype=torch.int32)).tolist())
        self.assertEqual(3, loaded.min_count)

    def test_what_would_give_wrong_rows_is_refused(self):
        self.window({"text": ["7"], "number": [7], "price": [7.0]})
        texts = torchwick.Vocabulary()
        texts.learn("text")
        for kind, message, call in [
            (torchwick.DataError, "holds strings, and is given integers", lambda: texts.learn("number")),
            (torchwick.DataError, "holds strings, and is given integers", lambda: texts(torch.tensor([7]))),
            (torchwick.DataError, "holds", lambda: torchwick.Vocabulary().learn("text", "number")),
            (torchwick.DataError, "price is float64", lambda: texts.learn("price")),
            (TypeError, "unlike torch.float32", lambda: texts(torch.tensor([7.0]))),
            (TypeError, "a list of ids", lambda: texts("7")),
            (IndexError, "no row 2", lambda: texts.ids([2])),
            (RuntimeError, "load its state first", lambda: texts.load_state_dict(texts.state_dict())),
            (ValueError, "both", lambda: torchwick.batches(1, hash={"text": 5}, vocabulary={"text": texts})),
        ]:
            with self.subTest(message), self.assertRaisesRegex(kind, message):
                call()


class Model(nn.Module):
    def __init__(self, rows, sparse=False):
        super().__init__()
        self.table = nn.Embedding(rows, 4, sparse=sparse)
        self.bias = nn.Embedding(rows, 1, sparse=sparse)

    def train_on(self, optimizer, ids):
        optimizer.zero_grad()
        (self.table(ids) + self.bias(ids)).square().sum().backward()
        optimizer.step()


class Growing(Sandbox):
    def test_a_table_that_has_grown_trains_as_one_that_always_had_the_rows(self):
        for sparse, new_optimizer in [
            (True, lambda p: torch.optim.Adagrad(p, lr=0.1, initial_accumulator_value=0.5)),
            (True, lambda p: torch.optim.SparseAdam(list(p))),
            (True, lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9)),
            (False, lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9)),
            (False, lambda p: torch.optim.Adam(p, amsgrad=True)),
            (False, torch.optim.RMSprop),
        ]:
            torch.manual_seed(0)
            always = Model(9, sparse)
            grown = copy.deepcopy(always)
            parent = Model(5, sparse)
            parent.load_state_dict({name: rows[:5] for name, rows in always.state_dict().items()})
            optimizers = {model: new_optimizer(model.parameters()) for model in (always, grown, parent)}
            for ids in torch.randint(5, (3, 4)):
                always.train_on(optimizers[always], ids)
                parent.train_on(optimizers[parent], ids)
            torchwick.save({"model": parent.state_dict(), "optimizer": optimizers[parent].state_dict()})
            torchwick.load_grown(torchwick.load(), optimizer=optimizers[grown], model=grown)
            for ids in torch.randint(9, (3, 6)):
                always.train_on(optimizers[always], ids)
                grown.train_on(optimizers[grown], ids)
            torch.testing.assert_close(grown.state_dict(), always.state_dict(), rtol=0, atol=0)
        self.assertIn("model.table.weight has grown from 5 rows to 9", self.said.getvalue())

    def test_what_is_no_growth_is_refused(self):
        parent = Model(5)
        state = {"model": parent.state_dict(), "optimizer": torch.optim.Adagrad(parent.parameters()).state_dict()}
        wider = Model(9)
        wider.table = nn.Embedding(9, 8)
        self.window({"id": range(6)})
        forgotten = torchwick.Vocabulary()
        forgotten.learn("id")
        for message, targets in {
            "may grow, but not shrink": {"model": Model(4)},
            "only its number of rows may differ": {"model": wider},
            "a vocabulary that began empty": {"model": Model(len(forgotten))},
            "pass its model to the same call": {"optimizer": torch.optim.Adagrad(Model(9).parameters())},
            "the state has no 'net'": {"net": Model(5)},
        }.items():
            with self.subTest(message), self.assertRaisesRegex(torchwick.CheckpointError, message):
                torchwick.load_grown(state, **targets)
