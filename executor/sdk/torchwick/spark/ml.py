"""fit and predict as the stages of a pyspark.ml.Pipeline."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pyspark.ml
from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

from . import _code
from ._errors import Error
from ._fit import fit
from ._models import Checkpoint
from ._predict import Scorer, predict

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["Estimator", "Model"]


class _HasCall(DefaultParamsReadable, DefaultParamsWritable):  # type: ignore[type-arg]
    """Keeps a stage's functions and options in one Param, as text, which is all that Spark's own writer can save."""

    call: Param[str] = Param(Params._dummy(), "call", "the stage's functions and options, pickled")

    def _keep(self, **call: Any) -> None:
        self._set(call=base64.b64encode(_code.dumps(call, "the stage")).decode())  # type: ignore[attr-defined]

    def _kept(self) -> dict[str, Any]:
        return dict(pickle.loads(base64.b64decode(self.getOrDefault("call"))))  # type: ignore[attr-defined]


class Model(pyspark.ml.Model, _HasCall):
    """Adds a checkpoint's predictions to a DataFrame. The options are those of predict.

    Saving it keeps the checkpoint's name, and not its weights, which stay in the store.
    """

    def __init__(self, scorer: Scorer | None = None, model: Checkpoint | str | None = None, **options: Any) -> None:
        super().__init__()
        self._keep(scorer=scorer, model=model, **options)

    @property
    def checkpoint(self) -> Checkpoint | str:
        model: Checkpoint | str = self._kept()["model"]
        return model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return predict(df=dataset, **self._kept())


class Estimator(pyspark.ml.Estimator[Model], _HasCall):
    """Trains with fit, which gets all further keywords. Its Model calls predict, with returns and scoring."""

    def __init__(
        self,
        train: Callable[..., Any] | str | None = None,
        scorer: Scorer | None = None,
        returns: str = "prediction float",
        scoring: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> None:
        super().__init__()
        self._keep(fit={"train": train, **keys}, predict={"scorer": scorer, "returns": returns, **(scoring or {})})

    def _fit(self, dataset: DataFrame) -> Model:
        kept = self._kept()
        run = fit(df=dataset, **kept["fit"])
        if run.checkpoint is None:
            raise Error(f"run {run.id} has no checkpoint to make a Model of: call torchwick.save in the function")
        return Model(model=run.checkpoint, **kept["predict"])
