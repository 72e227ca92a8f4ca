import numpy as np
import pytest

from tonnage.model.workload import Autoscaler
from tonnage.rightsize.autoscaling import replicas_for


@pytest.mark.parametrize(
    ("on_ecs", "expected"),
    [(False, [10, 10, 20, 20, 3, 3, 2]), (True, [10, 11, 20, 20, 20, 3, 3])],
)
def test_tolerance_bounds_and_the_delay_before_scaling_in(on_ecs, expected):
    load = np.array([10.0000001, 10.9, 50, 3, 3, 0, 0])
    assert replicas_for(load, Autoscaler("web", 2, 20), on_ecs=on_ecs).tolist() == expected
