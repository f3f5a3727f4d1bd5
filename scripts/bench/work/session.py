"""Measures fit and predict beside PySpark's own ways, in one session. Its arguments are a workload and a folder."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy
import torch
from pyspark.ml.functions import predict_batch_udf
from pyspark.ml.torch import distributor
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType

import torchwick
from torchwick.spark import Checkpoint, fit, predict

NUMBERS = [f"x{n}" for n in range(8)]
HISTORY = 20
TRAINING_BATCH, SCORING_BATCH = 512, 4096
FOLDER = sys.argv[2]


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    print("measured", name, time.monotonic() - began, flush=True)


class Model(torch.nn.Module):
    def __init__(self, ids: int = 10_000) -> None:
        super().__init__()
        self.table = torch.nn.EmbeddingBag(ids, 16, include_last_offset=True)
        self.top = torch.nn.Linear(len(NUMBERS), 1)

    def forward(self, numbers: Iterable[torch.Tensor], *history: torch.Tensor) -> Any:
        score = self.top(torch.stack(list(numbers), 1))[:, 0]
        return score + self.table(*history).sum(1) if history else score


def table(spark: SparkSession, rows: int, ids: int = 0) -> DataFrame:
    """With ids, it has a list of up to HISTORY of them in each row."""
    columns = [F.rand(n).cast("float").alias(name) for n, name in enumerate(NUMBERS)]
    if ids:
        places = F.sequence(F.lit(0), F.col("id") % HISTORY)
        columns.append(F.transform(places, lambda n: F.pmod(F.xxhash64("id", n), F.lit(ids))).alias("history"))
    path = f"{FOLDER}/table-{rows}-{ids}"
    spark.range(rows, numPartitions=spark.sparkContext.defaultParallelism).select(*columns).write.parquet(path)
    return spark.read.parquet(path)


def train_on(batches: Iterable[list[torch.Tensor]]) -> None:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(len(NUMBERS) - 1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for *features, label in batches:
        optimizer.zero_grad()
        (model(torch.stack(features, 1).float())[:, 0] - label).square().mean().backward()
        optimizer.step()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def train_ours() -> None:
    train_on(list(batch.values()) for batch in torchwick.batches(TRAINING_BATCH))


def train_peer(rows: int) -> None:
    train_on(distributor._get_spark_partition_data_loader(rows // 2, TRAINING_BATCH))


def compare_fits(spark: SparkSession) -> None:
    # The peer's barrier stage must not have more partitions than there are cores.
    spark.conf.set("spark.sql.files.maxPartitionBytes", "1g")
    for rows in (400_000, 10_000_000):
        frame = table(spark, rows)
        for turn in range(3):
            with timed(f"torchwick-{rows}-rows"):
                fit(train_ours, frame, store=FOLDER, nproc_per_node=2)
            # On the large table the peer takes minutes.
            if rows > 400_000 and turn != 1:
                continue
            with timed(f"peer-{rows}-rows"):
                peer = distributor.TorchDistributor(num_processes=2, local_mode=False, use_gpu=False)
                peer._train_on_dataframe(train_peer, frame, rows)


def save_model(ids: int) -> Checkpoint:
    def save() -> None:
        torchwick.save(Model(ids).state_dict())

    checkpoint = fit(save, store=FOLDER).checkpoint
    assert checkpoint
    torch.save(checkpoint.load(), f"{FOLDER}/model.pt")
    return checkpoint


def load_model(state: dict[str, torch.Tensor]) -> Model:
    model = Model(len(state["table.weight"]))
    model.load_state_dict(state)
    return model


def score_ours(frame: DataFrame, checkpoint: Checkpoint) -> DataFrame:
    def scorer(state: Any) -> Callable[[dict[str, Any]], dict[str, Any]]:
        model = load_model(state)
        return lambda batch: {"score": model((batch[name] for name in NUMBERS), *batch.get("history", ()))}

    return predict(scorer, frame, model=checkpoint, returns="score float", batch_size=SCORING_BATCH)


def score_peer(frame: DataFrame) -> DataFrame:
    """predict_batch_udf takes only lists of one length, so Spark pads them and the function takes the padding off."""

    def make_function() -> Callable[..., Any]:
        model = load_model(torch.load(f"{FOLDER}/model.pt"))

        def score(*columns: Any) -> Any:
            history = []
            for padded in columns[len(NUMBERS) :]:
                offsets = numpy.concatenate([[0], (padded >= 0).sum(1).cumsum()])
                history = [torch.from_numpy(padded[padded >= 0]), torch.from_numpy(offsets)]
            with torch.no_grad():
                return model(map(torch.tensor, columns[: len(NUMBERS)]), *history).numpy()

        # PySpark counts the function's parameters.
        if "history" in names:
            return lambda a, b, c, d, e, f, g, h, history: score(a, b, c, d, e, f, g, h, history)
        return lambda a, b, c, d, e, f, g, h: score(a, b, c, d, e, f, g, h)

    names = frame.columns
    inputs = [F.col(name) for name in NUMBERS]
    shapes: Any = None
    if "history" in names:
        inputs.append(F.concat("history", F.array_repeat(F.lit(-1).cast("long"), HISTORY - F.size("history"))))
        shapes = {len(NUMBERS): [HISTORY]}
    udf = predict_batch_udf(
        make_function, return_type=FloatType(), batch_size=SCORING_BATCH, input_tensor_shapes=shapes
    )
    return frame.withColumn("score", udf(*inputs))


def score_nothing(frame: DataFrame) -> DataFrame:
    """The limit for any scoring in Python: Spark only passes the rows there and back."""
    return frame.mapInArrow(lambda batches: batches, frame.schema)


def run_all(scored: DataFrame) -> None:
    scored.write.format("noop").mode("overwrite").save()


def compare_speeds(spark: SparkSession) -> None:
    checkpoint = save_model(10_000)
    for name, frame in (("numbers", table(spark, 10_000_000)), ("lists", table(spark, 2_000_000, 10_000))):
        ways = {
            "torchwick": functools.partial(score_ours, frame, checkpoint),
            "peer": functools.partial(score_peer, frame),
        }
        # This first round starts the workers.
        totals = [way().agg(F.sum("score")).collect()[0][0] for way in ways.values()]
        assert numpy.isclose(totals[0], totals[1], rtol=1e-4), totals
        ways["limit"] = functools.partial(score_nothing, frame)
        for _ in range(5):
            for who, way in ways.items():
                with timed(f"{who}-{name}"):
                    run_all(way())


def workers_memory() -> list[float]:
    """Each Python worker's MiB, with a shared page divided among those that map it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_own = f"BENCH_FOLDER={FOLDER}".encode() in (process / "environ").read_bytes().split(b"\0")
            if is_own and b"libtorch" in (process / "maps").read_bytes():
                text = (process / "smaps_rollup").read_text()
                found.append(int(text.split("Pss:")[1].split()[0]) / 1024)
    return found


def compare_memory(spark: SparkSession) -> None:
    ids = (1 << 30) // (16 * 4)
    checkpoint = save_model(ids)
    frame = table(spark, 1_000_000, ids)
    for who, scored in (("torchwick", score_ours(frame, checkpoint)), ("peer", score_peer(frame))):
        run_all(scored)
        sizes = workers_memory()
        assert len(sizes) == 4, sizes
        print(f"measured {who}-memory", sum(sizes), flush=True)
        # Otherwise the next way would get these workers, and their models.
        with contextlib.suppress(Exception):
            frame.mapInArrow(end_worker, frame.schema).collect()
        while workers_memory():
            time.sleep(0.1)


def end_worker(_: Any) -> Any:
    """Waits until every worker has such a task."""
    time.sleep(2)
    os._exit(1)


os.environ["OMP_NUM_THREADS"] = "1"
session = SparkSession.builder.config("spark.executorEnv.BENCH_FOLDER", FOLDER).getOrCreate()
{"fit": compare_fits, "predict": compare_speeds, "memory": compare_memory}[sys.argv[1]](session)
