"""A real VictoriaMetrics, against a real Prometheus with the same series."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.prometheus.planted import RESET, UNTIL, planted
from tests.sources.prometheus.proxy import proxy
from tests.support.prometheus import victoria_metrics
from tests.support.usage_rows import rows_of
from tonnage import Prometheus
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster


@pytest.fixture(scope="module")
def victoria(tmp_path_factory):
    with victoria_metrics(tmp_path_factory.mktemp("victoria"), planted()) as address:
        yield address


def rows(url, until=UNTIL):
    return rows_of(open_usage(Prometheus(url, until=until), Cluster(), 1))


def test_both_servers_give_the_same_advice(cli, url, victoria):
    def advice(server):
        flags = ["--until", UNTIL, "--history", "2d", "--horizon", "1d", "-o", "json"]
        found = cli("recommend", "--prometheus", server, *flags).json()
        sizes = [
            {key: value for key, value in each.items() if not key.endswith("_risk")}
            for each in found["recommendations"]
        ]
        return sizes, found["replicas"], found["gpus"]

    expected = advice(url)
    assert any(each["cpu_request_cores"] for each in expected[0])
    assert advice(victoria) == expected


def test_both_servers_give_the_same_rows(url, victoria):
    # They spread the CPU time around a counter's reset differently.
    away_from_reset = (pl.col("ms") / 1000 - RESET).abs() > 300
    ours, theirs = (rows(each).filter(away_from_reset) for each in (url, victoria))
    assert_frame_equal(ours, theirs, rel_tol=0.03)


@pytest.mark.parametrize("limit", ["maxSamplesPerQuery=5000", "maxUniqueTimeseries=12"])
def test_low_limits_and_an_odd_end_lose_nothing(victoria, tmp_path, limit):
    with (
        victoria_metrics(tmp_path, planted(), f"-search.{limit}") as limited,
        proxy(limited) as (watched, seen),
    ):
        found = rows(watched, "2025-03-01T11:58Z")
    assert any(request.status == 422 for request in seen)
    assert found["cpu_throttled_share"].count() > 60
    assert_frame_equal(found, rows(victoria, "2025-03-01T11:55Z"))
