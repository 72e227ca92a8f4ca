"""GetMetricData, with its paging and its partial answers."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.errors import InputError
from tonnage.model.units import DAY_SECONDS
from tonnage.sources.usage.history import Period

_MOST_METRICS = 500
#: How many days CloudWatch keeps each resolution. A finer one than it has gives no data.
_KEPT_DAYS = {60: 15, 300: 63}
_COARSEST_SECONDS = 3600


class Metric(NamedTuple):
    """One statistic of one CloudWatch metric."""

    namespace: str
    name: str
    dimensions: tuple[tuple[str, str], ...]
    statistic: str


class MetricReader:
    """A reader of metrics over one period, each as an array with NaN where there is no data."""

    def __init__(self, client: Any, period: Period, source: str) -> None:
        self._client = client
        self._source = source
        age_days = (time.time() - period.start) / DAY_SECONDS
        kept = (seconds for seconds, days in _KEPT_DAYS.items() if age_days < days)
        self.step_seconds = step = next(kept, _COARSEST_SECONDS)
        self._period = Period(period.start // step * step, period.end // step * step)
        #: CloudWatch stamps a step with its start, and a usage table with its end.
        self.ends_ms = (np.arange(self._period.start, self._period.end, step) + step) * 1000

    def read(self, metrics: Sequence[Metric]) -> dict[Metric, Floats]:
        found = {metric: np.full(len(self.ends_ms), np.nan) for metric in metrics}
        distinct = list(found)
        for start in range(0, len(distinct), _MOST_METRICS):
            batch = {
                f"m{n}": each for n, each in enumerate(distinct[start : start + _MOST_METRICS])
            }
            self._read_batch(batch, found)
        return found

    def _read_batch(self, batch: Mapping[str, Metric], found: dict[Metric, Floats]) -> None:
        statuses = dict.fromkeys(batch, "no answer")
        for page in self._client.get_paginator("get_metric_data").paginate(
            MetricDataQueries=[self._query(key, metric) for key, metric in batch.items()],
            StartTime=datetime.fromtimestamp(self._period.start, UTC),
            EndTime=datetime.fromtimestamp(self._period.end, UTC),
        ):
            for message in page.get("Messages", ()):
                raise self._incomplete(f"{message.get('Code')}: {message.get('Value')}")
            for result in page["MetricDataResults"]:
                self._store(result, found[batch[result["Id"]]])
                if statuses[result["Id"]] in ("no answer", "PartialData"):
                    statuses[result["Id"]] = result.get("StatusCode", "Complete")
        for key, status in statuses.items():
            if status != "Complete":
                raise self._incomplete(f"{status} for {batch[key].namespace} {batch[key].name}")

    def _query(self, key: str, metric: Metric) -> dict[str, Any]:
        dimensions = [{"Name": name, "Value": value} for name, value in metric.dimensions]
        named = {"Namespace": metric.namespace, "MetricName": metric.name, "Dimensions": dimensions}
        stat = {"Metric": named, "Period": self.step_seconds, "Stat": metric.statistic}
        return {"Id": key, "MetricStat": stat}

    def _store(self, result: Mapping[str, Any], values: Floats) -> None:
        seconds = np.array([moment.timestamp() for moment in result.get("Timestamps", ())])
        steps = (seconds.astype(np.int64) - self._period.start) // self.step_seconds
        inside = (steps >= 0) & (steps < len(values))
        values[steps[inside]] = np.array(result.get("Values", ()))[inside]

    def _incomplete(self, cause: str) -> InputError:
        return InputError(f"CloudWatch's answer is incomplete ({cause})", self._source)
