"""All that a Fit holds, and its record: the named, versioned fields that files and pickles keep."""

from __future__ import annotations

from functools import cached_property

from fastreg.data.encoder import Encoder
from fastreg.data.schema import Schema
from fastreg.estimators import lasso, least_squares
from fastreg.estimators.estimate import Estimate, Estimator
from fastreg.estimators.lasso import ElasticNet
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.validation import Validation
from fastreg.inference.covariance import CLASSICAL, Covariance
from fastreg.inference.first_stage import FirstStage
from fastreg.inference.statistics import Statistics
from fastreg.sources.encoders import read_encoder
from fastreg.sums.sums import Sums
from fastreg.support.checks import check_unseen
from fastreg.support.messages import warn
from fastreg.support.records import Record, require

DOUBT = (
    "These robust errors were saved by fastreg 0.1, which could get them wrong on data like this. Fit again."
)
_ESTIMATORS: dict[str, type[LeastSquares | ElasticNet]] = {
    least_squares.NAME: LeastSquares,
    lasso.NAME: ElasticNet,
}


class Model:
    def __init__(
        self,
        encoder: Encoder,
        estimator: Estimator,
        estimate: Estimate,
        covariance: Covariance = CLASSICAL,
        first_stage: FirstStage | None = None,
        validation: Validation | None = None,
    ) -> None:
        self.encoder, self.estimator, self.estimate = encoder, estimator, estimate
        self.covariance, self.first_stage, self.validation = covariance, first_stage, validation
        self.schema = estimate.sums.schema

    @cached_property
    def statistics(self) -> Statistics:
        factor = self.estimate.factor
        # In a formula, as in R, only the intercept makes R^2 and F compare with the mean.
        centred = factor.has_constant if self.encoder.intercept is None else factor.intercept
        return Statistics(self.estimate, self.covariance, centred)

    def encoder_for(self, unseen: str) -> Encoder:
        return self.encoder.tolerant() if check_unseen(unseen) else self.encoder

    def to_record(self) -> Record:
        return sums_record(self.encoder, self.estimate.sums) | {
            "estimator": self.estimator.to_record(),
            "estimate": self.estimate.to_record(),
            "covariance": self.covariance.to_record(),
            "first_stage": self.first_stage and self.first_stage.to_record(),
            "validation": self.validation and self.validation.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Model:
        encoder, sums = read_sums(record)
        require(sums.nobs, "count")
        estimator = _ESTIMATORS[record["estimator"]["name"]].from_record(record["estimator"])
        estimate = Estimate.from_record(record["estimate"], sums)
        covariance = Covariance.from_record(record["covariance"], estimate)
        if covariance.doubtful:
            warn(DOUBT)
        first_stage = None if record["first_stage"] is None else FirstStage.from_record(record["first_stage"])
        validation = (
            None
            if record["validation"] is None
            else Validation.from_record(record["validation"], *sums.schema[:2])
        )
        return cls(encoder, estimator, estimate, covariance, first_stage, validation)


def sums_record(encoder: Encoder, sums: Sums) -> Record:
    return {"schema": sums.schema.to_record(), "encoder": encoder.to_record(), "sums": sums.to_record()}


def read_sums(record: Record) -> tuple[Encoder, Sums]:
    schema = Schema.from_record(record["schema"])
    return read_encoder(record["encoder"], schema), Sums.from_record(record["sums"], schema)
