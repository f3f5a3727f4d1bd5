"""torchwick.batches on real Parquet files, with no agent. Each rank is played in turn."""

import contextlib
import datetime
import decimal
import functools
import io
import itertools
import json
import operator
import os
import random
import tempfile
import threading
import unittest
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch

import torchwick
from torchwick import _blocks, _local, _parquet, _rows, _tracker


class Batches(unittest.TestCase):
    def setUp(self):
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        os.environ.update(TORCHWICK_DATA=str(self.top / "data"), TORCHWICK_CHECKPOINT_DIR=str(self.top / "saves"))
        self.said = self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        self.restart()

    def restart(self, rank=0, world=1):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(world))
        _tracker.current = _tracker.Tracker()

    def write(self, name, columns, **options):
        path = Path(os.environ["TORCHWICK_DATA"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, **options)
        _rows.read_shards.cache_clear()
        return path

    def numbered(self, sizes, **options):
        for number, (first, size) in enumerate(zip(itertools.accumulate([0, *sizes]), sizes)):
            ids = range(first, first + size)
            tags = pa.array([[i] * (i % 3) for i in ids], pa.list_(pa.int64()))
            columns = {"id": pa.array(ids, pa.int64()), "tags": tags, "text": pa.array(map(str, ids), pa.string())}
            self.write(f"part-{number:03}", columns, **options)

    def ids(self, batches):
        found = []
        for batch in batches:
            ids = batch["id"].tolist()
            found.append(ids)
            values, offsets = batch["tags"]
            self.assertEqual(
                [[i] * (i % 3) for i in ids], [values[a:b].tolist() for a, b in itertools.pairwise(offsets)]
            )
            self.assertEqual(list(map(str, ids)), batch["text"])
        return found

    def test_every_row_once_in_as_many_batches_from_any_position(self):
        self.addCleanup(setattr, _blocks, "BLOCK_ROWS", _blocks.BLOCK_ROWS)
        self.addCleanup(setattr, _parquet, "READ_ROWS", _parquet.READ_ROWS)
        for seed in range(60):
            draw = random.Random(seed)
            _blocks.BLOCK_ROWS, _parquet.READ_ROWS = draw.randint(1, 40), draw.randint(1, 30)
            os.environ["TORCHWICK_DATA"] = str(self.top / str(seed))
            sizes = [draw.choice([0, 1, 2, 7, 90]) for _ in range(draw.randint(0, 7))] + [draw.randint(5, 60)]
            self.numbered(sizes, row_group_size=draw.choice([3, 20, 1000]))
            world, size = draw.randint(1, 5), draw.randint(2, 25)
            options = {"shuffle": draw.random() < 0.5, "seed": seed, "epochs": 2, "prefetch": seed % 3}
            ranks = []
            for rank in range(world):
                self.restart(rank, world)
                ranks.append(self.ids(torchwick.batches(size, **options)))
            count = len(ranks[0])
            self.assertEqual({count}, set(map(len, ranks)), seed)
            self.assertTrue(all(0 < len(batch) <= size for rank in ranks for batch in rank), seed)
            for epoch in (slice(count // 2), slice(count // 2, None)):
                self.assertEqual(list(range(sum(sizes))), sorted(i for r in ranks for b in r[epoch] for i in b), seed)

            stop = draw.randint(0, count)
            # A loop with a number would make these calls count as different passes.
            for text in ("", *map(str, range(world))):
                rank = int(text) if text else None
                self.restart(rank or 0, world)
                if rank is not None:
                    torchwick.load()
                found = self.ids(itertools.islice(torchwick.batches(size, **options), stop if rank is None else None))
                if rank is None:
                    torchwick.save({})
                else:
                    self.assertEqual(ranks[rank][stop:], found, seed)

    def play(self, world, stop, options):
        """Lets each rank go on from the last save for so many batches, saves, and returns the ids of each step."""
        ranks = []
        # Rank 0 is the last, since it saves. A loop with a number would make these calls count as different passes.
        for rank in map(str, reversed(range(world))):
            self.restart(int(rank), world)
            torchwick.load()
            ranks.append(self.ids(itertools.islice(torchwick.batches(**options), stop)))
        torchwick.save({})
        self.assertEqual(1, len(set(map(len, ranks))))
        self.assertTrue(all(0 < len(batch) <= options.get("batch_size", 99) for rank in ranks for batch in rank))
        return [functools.reduce(operator.iadd, step, []) for step in zip(*ranks)]

    def test_every_row_once_through_any_sizes_of_world_and_batch(self):
        self.addCleanup(setattr, _blocks, "BLOCK_ROWS", _blocks.BLOCK_ROWS)
        resized = 0
        for seed in range(int(os.environ.get("SEEDS", "40"))):
            draw = random.Random(seed)
            _blocks.BLOCK_ROWS = draw.randint(1, 60)
            top = self.top / str(seed)
            os.environ.update(TORCHWICK_DATA=str(top / "data"), TORCHWICK_CHECKPOINT_DIR=str(top / "saves"))
            sizes = [draw.choice([0, 1, 7, 90]) for _ in range(draw.randint(0, 4))] + [draw.randint(50, 200)]
            self.numbered(sizes, row_group_size=draw.choice([3, 20, 1000]))
            options = {"shuffle": draw.random() < 0.5, "seed": seed, "epochs": 2}
            together = draw.choice([None, draw.randint(10, 40)])
            self.said.truncate(0)
            steps = []
            for stop in [str(draw.randint(0, 8)) for _ in range(4)] + ["999"]:
                size = {"global_batch_size": together} if together else {"batch_size": draw.randint(2, 9)}
                steps += self.play(draw.randint(1, 5), int(stop), options | size)
            if "make no equal batches" in self.said.getvalue():
                continue
            resized += 1
            ids, rows = functools.reduce(operator.iadd, steps, []), sum(sizes)
            self.assertEqual([list(range(rows))] * 2, [sorted(ids[:rows]), sorted(ids[rows:])], seed)
            # Only an epoch's last two steps may be short: the last needs a row for each rank.
            short = [step for step in steps if together and len(step) != together]
            self.assertLessEqual(len(short), 2 if together and rows % together >= 5 else 4, seed)
        self.assertGreater(resized, 0.9 * seed)

    def test_hash_gives_sparks_buckets(self):
        """The numbers are Spark's. test_session.py compares far more with a real session."""
        texts = ["", "user-1234567", "模型" * 20, None]
        self.write("part", {"s": texts, "i": pa.array([-1, 0, 7, None], pa.int32()), "l": [[2**40], [], [1], [None]]})
        (batch,) = torchwick.batches(4, hash=dict.fromkeys("sil", 10**6))
        sparks = [[971652, 148122, 969889, 42], [258757, 510707, 145335, 42], [523357, 954418, 42]]
        self.assertEqual(sparks, [batch["s"].tolist(), batch["i"].tolist(), batch["l"][0].tolist()])

    def test_shuffling_depends_on_the_seed_and_the_epoch(self):
        self.numbered([50, 50])
        first, second = self.ids(torchwick.batches(100, shuffle=True, epochs=2))
        other = self.ids(torchwick.batches(100, shuffle=True, seed=1))[0]
        self.assertEqual(4, len({tuple(order) for order in (first, second, other, range(100))}))
        self.assertEqual([first], self.ids(torchwick.batches(100, shuffle=True)))

    def test_each_name_has_its_position_for_the_same_rows(self):
        self.numbered([40])
        list(torchwick.batches(10))
        next(torchwick.batches(10))
        list(torchwick.batches(10, name="score"))
        torchwick.save({})

        def left(world=1):
            self.restart(world=world)
            torchwick.load()
            return [len(torchwick.batches(10, name=name)) for name in ("train", "train", "train", "score", "new")]

        self.assertEqual([0, 3, 4, 0, 4], left())
        self.assertEqual([0, 2, 2, 0, 2], left(world=2))
        self.numbered([30])
        self.assertEqual([3] * 5, left())

    def test_a_position_of_the_first_release_holds(self):
        self.numbered([40])
        torchwick.save({})
        passes = {"train": {"number": 1, "shape": {"batch_size": 10, "world_size": 1}, "batches": 3}}
        notes = {"format": 1, "world_size": 1, "positions": {"data": _rows.shard().id, "passes": passes}}
        (torchwick.load_folder() / "_sdk.json").write_text(json.dumps(notes))
        self.restart()
        torchwick.load()
        counts = []
        for _ in range(3):
            counts.append(sum(1 for _ in torchwick.batches(10)))
        self.assertEqual([0, 1, 4], counts)
        self.assertIn("the pass train comes back empty", self.said.getvalue())

        rest = []
        for rank in "01":
            self.restart(int(rank), 2)
            torchwick.load()
            rest += [self.ids(torchwick.batches(3)), self.ids(torchwick.batches(3))][1]
        self.assertEqual(list(range(30, 40)), functools.reduce(operator.iadd, rest, []))

    def train(self, source, stop=None):
        """Returns the ids that the model has, and saves it after each batch."""
        seen = torchwick.load() or []
        for batch in itertools.islice(source, stop):
            seen += batch["id"].tolist()
            torchwick.save(seen)
        return seen

    def test_load_may_follow_the_call_and_resume_may_be_off(self):
        self.numbered([40])
        self.train(torchwick.batches(10), 2)
        self.restart()
        self.assertEqual(list(range(40)), self.train(torchwick.batches(10)))
        self.restart()
        self.assertEqual(80, len(self.train(torchwick.batches(10, resume=False))))

    def test_a_save_whose_position_is_unknown_is_not_resumed_from(self):
        def ahead(source):
            yield from [*source]

        self.numbered([60])
        torchwick.save([-1])
        self.train(ahead(torchwick.batches(10)), 5)
        self.restart()
        self.assertEqual(list(range(-1, 60)), self.train(torchwick.batches(10)))
        self.assertIn("it is not known which rows", self.said.getvalue())

    def test_a_run_after_one_that_finished_gets_all_rows(self):
        self.numbered([40])
        self.train(torchwick.batches(10))
        _local.note_exit(torchwick.load_folder(), os.getpid())
        self.restart()
        self.assertEqual(2 * list(range(40)), self.train(torchwick.batches(10)))
        self.assertIn("had finished, so this one reads all rows again", self.said.getvalue())

    def test_prefetch_passes_errors_on_and_ends_with_its_pass(self):
        self.write("part", {"id": [*range(99), None]})
        with self.assertRaisesRegex(torchwick.DataError, "has nulls"):
            list(torchwick.batches(10, prefetch=2))
        next(torchwick.batches(1, fill=0, prefetch=2))
        self.assertNotIn("torchwick prefetch", [thread.name for thread in threading.enumerate()])

    def test_workers_share_a_pass_in_its_order(self):
        self.numbered([37])

        class Rows(torch.utils.data.IterableDataset):
            made_before = torchwick.batches(5, shuffle=True)

            def __iter__(self):
                return iter(self.made_before)

        loader = torch.utils.data.DataLoader(Rows(), batch_size=None, num_workers=2)
        self.assertEqual(self.ids(torchwick.batches(5, shuffle=True)), self.ids(loader))

    def test_a_table_with_a_log_is_refused(self):
        self.write("dt=1/part", {"id": [1]})
        (self.top / "data" / "_delta_log").mkdir()
        for folder in ("", "data", "data/dt=1"):
            os.environ["TORCHWICK_DATA"] = str(self.top / folder)
            with self.assertRaisesRegex(torchwick.DataError, "a Delta table"):
                torchwick.batches(1)

    def test_types(self):
        moment = datetime.datetime(2026, 3, 1, 10, 0, 0, 5, datetime.timezone.utc)
        columns = {
            "big": pa.array([2**62 + 1, None]),
            "small": pa.array([1, 2], pa.int32()),
            "flag": [True, None],
            "price": [decimal.Decimal("19.99"), None],
            "at": pa.array([moment, None], pa.timestamp("ns", "Asia/Shanghai")),
            "day": [datetime.date(1970, 1, 3), None],
            "word": pa.array(["模型", None]).dictionary_encode(),
            "blob": [b"\xff", None],
            "words": [["a", None], None],
            "user": [{"age": 1.5}, None],
        }
        self.write("country=a%2Fb/bucket=07/part", columns)
        (batch,) = torchwick.batches(2, fill=0)
        self.assertEqual((["a", ""], [0, 2, 2]), (batch["words"][0], batch.pop("words")[1].tolist()))
        want = {
            "big": ([2**62 + 1, 0], torch.int64),
            "small": ([1, 2], torch.int32),
            "flag": ([True, False], torch.bool),
            "price": ([19.99, 0], torch.float64),
            "at": ([1772359200000005, 0], torch.int64),
            "day": ([2, 0], torch.int64),
            "word": ["模型", ""],
            "blob": [b"\xff", b""],
            "user.age": ([1.5, 0], torch.float64),
            "country": ["a/b", "a/b"],
            "bucket": ([7, 7], torch.int64),
        }
        self.assertEqual(want, {k: v if isinstance(v, list) else (v.tolist(), v.dtype) for k, v in batch.items()})
        (batch,) = torchwick.batches(2, ["word", "bucket"], fill={"word": "?"})
        self.assertEqual((["word", "bucket"], ["模型", "?"]), (list(batch), batch["word"]))
        self.assertEqual([7, 7], next(torchwick.batches(2, "bucket"))["bucket"].tolist())

    def test_errors_name_the_file_and_the_remedy(self):
        columns = {"id": range(1000), "hole": [None, 1] * 500, "nested": [[[1]]] * 1000}
        path = self.write("part", columns, write_page_checksum=True, compression="none", use_dictionary=False)
        for options, text in [
            ({"columns": ["hole"]}, "part: the column hole has nulls.*fill="),
            ({"columns": ["hole"], "fill": 0.5}, "cannot be filled with 0.5"),
            ({"columns": ["idd"]}, "no column idd, but there are id, hole, nested"),
            ({"fill": 0}, "nested holds list.*leave it out with columns="),
        ]:
            with self.assertRaisesRegex(torchwick.DataError, text):
                list(torchwick.batches(10, **options))
        self.restart(world=3)
        with self.assertRaisesRegex(torchwick.DataError, "no equal number of batches"):
            torchwick.batches(1)
        content = bytearray(path.read_bytes())
        content[500] ^= 1
        path.write_bytes(content)
        with self.assertRaisesRegex(torchwick.DataError, "part: .*checksum"):
            list(torchwick.batches(10, ["id"]))
