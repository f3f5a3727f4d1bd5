"""fit and predict, in one real Spark session. spark-submit chooses the master.

The arguments are the folder in which torchwick is installed, the store, and the tests to run. The folder goes on this
process's path alone, so the executors have no torchwick.
"""

import datetime
import decimal
import os
import random
import signal
import sys
import threading
import time
import unittest
import unittest.mock
from pathlib import Path

import torch
from pyspark.sql import DataFrameWriter, SparkSession
from pyspark.sql import functions as F

sys.path.insert(0, sys.argv[1])
import functools
import operator

import session_model

import torchwick
from torchwick.spark import TrainingError, UsageError, fit, predict

STORE, TOP = sys.argv[2], Path(os.environ["E2E_SANDBOX"])
SMALL = {"store": STORE, "resources": {"memory": "512m"}}
WITHOUT_TORCH = {**SMALL, "python": {"preload": False}}
spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setLogLevel("WARN")
# Spark completes its own settings at the first query.
spark.sql("SET").collect()


def clicks(rows=600):
    history = F.sequence(F.lit(0), F.col("id") % 4).alias("history")
    return spark.range(rows).select(
        "id", (F.col("id") % 50).alias("user"), history, F.col("id").cast("string").alias("s")
    )


def train(lr, dies=False):
    torch.distributed.init_process_group("gloo")
    model = session_model.Model()
    state = torchwick.load() or {"model": model.state_dict(), "seen": []}
    model.load_state_dict(state["model"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for step, batch in enumerate(torchwick.batches(global_batch_size=60)):
        optimizer.zero_grad()
        (parallel(batch["user"], *batch["history"]) - batch["id"] % 2).square().mean().backward()
        optimizer.step()
        everyone = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(everyone, batch["s"])
        state = {"model": model.state_dict(), "seen": state["seen"] + functools.reduce(operator.iadd, everyone, [])}
        torchwick.save(state)
        if dies and step == 4 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.environ["RANK"] == "0":
            # The rank's parent is the preloader, and that one's is the agent.
            os.kill(int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL)
    return sorted(map(int, state["seen"]))


def scorer(state):
    model = session_model.Model()
    model.load_state_dict(state["model"])
    address = model.users.weight.data_ptr()
    spans = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    (file,) = (span[-1] for span in spans if int(span[0].split("-")[0], 16) <= address < int(span[0].split("-")[1], 16))
    return lambda batch: {"score": model(batch["user"], *batch["history"]), "file": [file] * len(batch["user"])}


def plain(batch):
    """Each row of a batch as text, with the types."""

    def rows(value):
        if isinstance(value, tuple):
            items, offsets = rows(value[0]), value[1].tolist()
            return [items[begin:end] for begin, end in zip(offsets, offsets[1:])]
        return [(one, str(value.dtype)) for one in value.tolist()] if torch.is_tensor(value) else value

    return [repr(dict(zip(batch, row))) for row in zip(*map(rows, batch.values()))]


def session_state():
    context = spark.sparkContext
    return {
        "conf": sorted(context.getConf().getAll()),
        "sql": spark.sql("SET").collect(),
        "files": context._jsc.sc().listFiles().size(),
        "group": context.getLocalProperty("spark.jobGroup.id"),
        "handler": signal.getsignal(signal.SIGINT),
        "path": [path for path in sys.path if "site-packages" not in path],
    }


class Session(unittest.TestCase):
    def setUp(self):
        self.before = session_state()

    def tearDown(self):
        self.assertEqual(self.before, session_state())
        self.assertEqual(3, spark.range(3).count())
        self.eventually(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())

    def eventually(self, holds):
        deadline = time.monotonic() + 200
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def scores_as_the_model_does(self, run, **model):
        scored = predict(scorer, clicks().repartition(3), returns="score float, file string", batch_size=70, **model)
        self.assertEqual([*clicks().columns, "score", "file"], scored.columns)
        own = session_model.Model()
        own.load_state_dict(run.load()["model"])
        rows = scored.collect()
        self.assertEqual(list(range(600)), sorted(row.id for row in rows))
        for row in rows:
            wanted = own(torch.tensor([row.user]), torch.tensor(row.history), torch.tensor([0, len(row.history)]))
            self.assertAlmostEqual(wanted.item(), row.score, places=5)
        files = {row.file for row in rows}
        self.assertTrue(all(file.endswith(".safetensors") for file in files), files)
        self.assertEqual(len(files), len({file.partition("torchwick-predict")[0] for file in files}))

    def test_from_rows_to_scores_through_a_lost_agent(self):
        keys = {"name": "ctr", "executors": 2, "checkpoints": {"incremental": True}, **SMALL}
        run = fit(train, clicks(), args=(0.1,), kwargs={"dies": True}, **keys)
        self.assertEqual(list(range(600)), run.result)
        self.assertEqual((1, True), (run.status["restarts"], run.status["in_session"]))
        self.scores_as_the_model_does(run, model=run.checkpoint)

    def test_a_failure_is_raised_with_its_traceback(self):
        def divides(zero):
            return 1 / zero

        with self.assertRaisesRegex(
            TrainingError, r"(?s)in divides.*1 / zero.*rank 0 on \S+ raised ZeroDivisionError"
        ) as raised:
            fit(divides, args=[0], **WITHOUT_TORCH)
        self.assertEqual((1, "exception"), (raised.exception.exit_code, raised.exception.status["failure"]["kind"]))

    def test_mistakes_are_refused_before_a_run(self):
        for call, text in [
            ({"executors": 99}, r"start it with spark\.\S+=.*lower executors"),
            ({"executor": 2}, 'nearest valid one is "executors"'),
            ({"args": [spark]}, "must not refer to a session"),
            ({"df": [1]}, "df is a list"),
        ]:
            with self.assertRaisesRegex(UsageError, text):
                fit(train, **call, **SMALL)

    def test_two_ranks_on_an_executor_and_a_reference(self):
        first = fit(train, clicks(), args=(0.1,), name="two", nproc_per_node=2, **SMALL)
        fixed = predict(scorer, clicks(), model="latest", name="two", store=STORE, returns="score float, file string")
        second = fit(train, clicks(), args=(0.1,), name="two", resume=True, **SMALL)
        self.assertEqual(sorted(2 * list(range(600))), second.result)
        of_first = predict(scorer, clicks(), model=first.checkpoint, returns="score float, file string")
        self.assertEqual(of_first.drop("file").collect(), fixed.drop("file").collect())
        self.scores_as_the_model_does(second, model="two:latest", store=STORE)

    def test_an_interrupt_stops_the_training_and_nothing_else(self):
        def waits():
            (TOP / "training").touch()
            time.sleep(600)

        def other_task(number):
            (TOP / "other").touch()
            while not (TOP / "interrupted").exists():
                time.sleep(0.05)
            return number

        def interrupt():
            self.eventually(lambda: (TOP / "training").exists() and (TOP / "other").exists())
            os.kill(os.getpid(), signal.SIGINT)

        results = []
        task = spark.sparkContext.parallelize([7], 1).map(other_task)
        other = threading.Thread(target=lambda: results.extend(task.collect()))
        other.start()
        threading.Thread(target=interrupt).start()
        with self.assertRaises(KeyboardInterrupt):
            fit(waits, **WITHOUT_TORCH)
        (TOP / "interrupted").touch()
        other.join()
        self.assertEqual([7], results)

    def test_an_interrupt_just_before_the_rows_are_written_is_not_lost(self):
        endless = spark.range(1).mapInArrow(lambda _: time.sleep(600), "id long")
        write = DataFrameWriter.parquet

        def interrupt_and_write(*arguments):
            # Spark has no job to cancel yet, when the request to stop comes.
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)
            write(*arguments)

        patch = unittest.mock.patch.object(DataFrameWriter, "parquet", interrupt_and_write)
        with patch, self.assertRaises(KeyboardInterrupt):
            fit(len, endless, **WITHOUT_TORCH)

    def test_a_frame_that_cannot_be_written_raises_sparks_error(self):
        broken = spark.range(5).select(F.raise_error("a bad row").cast("int").alias("x"))
        with self.assertRaisesRegex(TrainingError, "could not write the DataFrame of datasets.later") as raised:
            fit(len, datasets={"later": broken}, **WITHOUT_TORCH)
        self.assertIn("a bad row", str(raised.exception.__cause__))

    def test_predict_and_batches_give_the_same_of_every_type(self):
        from pyspark.ml.linalg import Vectors

        moment = datetime.datetime(2026, 3, 1, 10, 0, 0, 5)
        full = (1, 2, 1.5, True, "模型", b"\xff", decimal.Decimal("19.99"), moment, moment.date(), [1, None], ["a"])
        rows = [(*full, {"age": 3}, {"k": 1.0}, Vectors.sparse(3, [1], [2.0])), (*[None] * 13, Vectors.dense(1, 2, 3))]
        types = "long, int, float, boolean, string, binary, decimal(9,2), timestamp, date, array<long>, array<string>"
        types = [*types.split(", "), "struct<age:int>", "map<string,double>"]
        schema = spark.createDataFrame([], ", ".join(f"c{n} {kind}" for n, kind in enumerate(types))).schema
        frame = spark.createDataFrame(rows, schema.add("v", Vectors.dense(1).__UDT__)).coalesce(1)
        options = {"columns": frame.columns, "fill": 0, "masks": ["c0"], "hash": {"c1": 99, "c10": 99}}

        def reads():
            torchwick.save({})
            return [plain(next(torchwick.batches(9, data=name, **options))) for name in (None, "again")]

        run = fit(reads, frame, datasets={"again": frame}, **SMALL)
        echo = predict(
            lambda _: lambda batch: {"row": plain(batch)}, frame, model=run.checkpoint, returns="row string", **options
        )
        self.assertEqual(run.result, 2 * [[row.row for row in echo.collect()]])

        def answers(_):
            return lambda batch: {"a": torch.ones(2, 3), "b": batch["c9"], "c": torch.ones(2, 1, dtype=torch.bfloat16)}

        model = {"model": run.checkpoint, "columns": ["c9"], "fill": 0}
        scored = predict(answers, frame, returns="a array<float>, b array<int>, c double", **model)
        self.assertEqual([([1.0] * 3, [1, 0], 1.0), ([1.0] * 3, [], 1.0)], scored.select("a", "b", "c").collect())
        with self.assertRaisesRegex(Exception, "has given 1 values of a for 2 rows"):
            predict(lambda _: lambda _: {"a": [1]}, frame, returns="a int", **model).collect()
        with self.assertRaisesRegex(torchwick.DataError, "there is no column c99"):
            predict(answers, frame, model=run.checkpoint, returns="a int", columns=["c99"])

    def test_hash_is_sparks(self):
        draw = random.Random(0)

        def text():
            return "".join(draw.choices("ab模🙂", k=draw.choice([draw.randrange(12), draw.randrange(70)])))

        def integer(bits):
            return draw.choice([draw.randrange(-(1 << bits), 1 << bits), -(1 << bits), 0, None])

        def row(number):
            texts = [text() for _ in range(number % 3)]
            return (
                number,
                draw.choice([text(), None]),
                text().encode(),
                *map(integer, (7, 15, 31, 63)),
                texts,
                [integer(63)],
            )

        types = (
            "id int, s string, b binary, i8 byte, i16 short, i32 int, i64 long, texts array<string>, ids array<long>"
        )
        frame = spark.createDataFrame(map(row, range(9000)), types)
        frame = frame.withColumn("p", F.concat(F.lit("k"), F.col("id") % 3))
        counts = {name: draw.choice([7, 1_000_000, 2**62]) for name in frame.columns[1:]}

        def by_spark(name):
            def bucket(value):
                return F.pmod(F.xxhash64(value), F.lit(counts[name]))

            return F.transform(name, bucket) if name in ("texts", "ids") else bucket(name)

        frame.write.partitionBy("p").parquet(f"file://{TOP}/ids")
        with unittest.mock.patch.dict(os.environ, TORCHWICK_DATA=str(TOP / "ids")):
            (batch,) = torchwick.batches(10**6, frame.columns, hash=counts)
            with self.assertRaisesRegex(torchwick.DataError, "the ids in s are no column of the batch"):
                next(torchwick.batches(9, "id", hash={"s": 9}))
        for name in ("texts", "ids"):
            batch[name] = [part.tolist() for part in batch[name][0].tensor_split(batch[name][1][1:-1])]
        ours = zip(*(column if isinstance(column, list) else column.tolist() for column in batch.values()))
        self.assertTrue(sorted(map(tuple, frame.select("id", *map(by_spark, counts)).collect())) == sorted(ours))

    def test_a_vocabulary_gives_predict_the_rows_that_it_gave_the_training(self):
        def learn():
            texts = torchwick.Vocabulary()
            texts.learn("s")
            torchwick.save({"texts": texts.state_dict()})
            return texts.ids(range(len(texts)))

        def look_up(state):
            texts = torchwick.Vocabulary()
            texts.load_state_dict(state["texts"])
            return lambda batch: {"row": texts(batch["s"])}

        run = fit(learn, clicks(40), executors=2, **SMALL)
        scored = predict(look_up, clicks(42), model=run.checkpoint, returns="row long").orderBy("id").collect()
        self.assertEqual([*map(str, range(40)), None, None], [run.result[one.row] for one in scored])

    def test_a_script_with_a_job_file_and_a_query_of_a_view(self):
        clicks(40).createOrReplaceTempView("some")
        (TOP / "job").mkdir()
        (TOP / "job" / "count.py").write_text(
            "import sys, torchwick\n"
            "counts = [len(next(torchwick.batches(999, 'id', data=name))['id']) for name in (None, 'view')]\n"
            "open(sys.argv[1] + '/counts', 'w').write(str(counts))\n"
        )
        (TOP / "job" / "job.yaml").write_text(
            "script: count.py\nargs: ['{checkpoint_dir}']\nspark: {master: yarn, queue: other}\n"
            "data: {path: /nowhere}\ndatasets: {view: {sql: SELECT * FROM some}}\n"
        )
        run = fit(df=clicks(), job=TOP / "job" / "job.yaml", **SMALL)
        self.assertEqual("[600, 40]", (run.load() / "counts").read_text())

    def test_a_pipeline_is_saved_and_loaded(self):
        from pyspark.ml import Pipeline, PipelineModel
        from pyspark.ml.feature import SQLTransformer

        from torchwick.spark.ml import Estimator

        estimator = Estimator(train, scorer, "score float, file string", args=(0.1,), name="stage", **SMALL)
        Pipeline(stages=[SQLTransformer(statement="SELECT * FROM __THIS__ WHERE id < 300"), estimator]).save(
            f"{STORE}-a"
        )
        model = Pipeline.load(f"{STORE}-a").fit(clicks())
        model.save(f"{STORE}-b")
        scores = [one.transform(clicks()).drop("file").collect() for one in (model, PipelineModel.load(f"{STORE}-b"))]
        self.assertEqual((300, scores[0]), (len(scores[1]), scores[1]))

    def test_an_application_of_its_own(self):
        run = fit(train, clicks(), args=(0.1,), name="own", own_application=True, **SMALL)
        self.assertEqual(list(range(600)), run.result)
        self.assertNotEqual(spark.sparkContext.applicationId, run.status["application_id"])


outcome = unittest.main(argv=["", *(f"-k{name}" for name in sys.argv[3:])], exit=False, warnings="ignore").result
spark.stop()
sys.exit(not outcome.wasSuccessful() or outcome.testsRun < len(sys.argv[3:]))
