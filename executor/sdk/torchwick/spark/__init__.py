"""Training and scoring from your own PySpark program. torchwick.spark.ml has the same for a pyspark.ml.Pipeline."""

from ._errors import Error, TrainingError, UsageError
from ._fit import Run, fit
from ._models import Checkpoint
from ._predict import predict

__all__ = ["Checkpoint", "Error", "Run", "TrainingError", "UsageError", "fit", "predict"]
