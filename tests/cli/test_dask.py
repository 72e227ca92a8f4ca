"""Commands on a real two-worker Dask cluster give what they give locally."""

from pathlib import Path

import numpy as np
import pytest

import tonnage
from tests.support.planning import STEPS_PER_DAY, write_usage
from tonnage.parallel import dask_executor

SCENARIO = Path(__file__).parents[2] / "examples" / "short-and-long.toml"
NODES = "cpu=8,memory=32Gi"
ORDERS = ["fifo", "sjf"]


@pytest.fixture
def usage(tmp_path):
    samples = np.random.default_rng(0).uniform(0.5, 2, (6, 2, 8 * STEPS_PER_DAY))
    return write_usage(tmp_path, 8, (4, 8), **{f"w{n}": each for n, each in enumerate(samples)})


@pytest.mark.parametrize(
    "command",
    [
        ["backtest", "--horizon", "1d"],
        ["recommend"],
        ["plan", "--nodes", NODES],
        ["simulate", "--nodes", NODES, "--sweep", "1,2,4"],
    ],
    ids=lambda command: command[0],
)
def test_the_result_is_the_local_one(cli, dask_cluster, usage, command):
    arguments = *command, "--usage", usage, "-o", "json"

    assert cli(*arguments, "--dask", dask_cluster.address).json() == cli(*arguments).json()


def test_searches_for_a_target_give_what_each_gives_alone(dask_cluster):
    options = {"jobs": 2000, "replications": 3, "target": "mean wait < 6m"}
    alone = [tonnage.simulate(SCENARIO, order=each, **options).sizing[0] for each in ORDERS]

    with dask_executor(dask_cluster.address) as executor:
        spread = tonnage.simulate(SCENARIO, order=ORDERS, **options, executor=executor)

    assert list(spread.sizing) == alone
    assert alone[0].trials != alone[1].trials


def test_replications_outlast_the_loss_of_a_worker(dask_cluster):
    options = {"jobs": 20_000, "replications": 12}
    local = tonnage.simulate(SCENARIO, **options)

    with dask_executor(dask_cluster.address) as executor:
        losing = dask_cluster.losing_a_worker(executor)
        spread = tonnage.simulate(SCENARIO, **options, executor=losing)

    assert spread.to_dict() == local.to_dict()
    assert losing.lost not in (None, *dask_cluster.worker_pids())
