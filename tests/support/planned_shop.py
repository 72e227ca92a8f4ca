"""A cluster before a plan, and the same with some of the plan's changes made.

`python -m tests.support.planned_shop SRC` saves what the tonnage in that folder makes of it.
"""

import copy
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.autoscaled import hpa
from tests.support.ecs_cluster import EcsDump
from tests.support.plain_cluster import resized
from tests.support.shop import deployment, dump, nodes, running, usage

RELEASED = Path(__file__).parents[1] / "verifying" / "written-by-0.1.0"
MIB = 2**20
CONTROLLERS = {
    "api": deployment("api", cpu="2", memory="4Gi", limits={"cpu": "3", "memory": "4Gi"}),
    "cache": deployment("cache", cpu="1", memory="256Mi", limits={"memory": "4Gi"}),
    "web": deployment("web", cpu="2", memory="2Gi", limits={"memory": "2Gi"}),
}
HOMES = {"api": ["n0", "n1"], "cache": ["n2", "n3"], "web": ["n4", "n5"]}
QUIET = {"replicas": 2, "oom_kills": 0, "cpu_throttled_share": 0}
USED = {
    "api": {"cpu_cores": 0.2, "memory_bytes": 500 * MIB, **QUIET},
    "cache": {"cpu_cores": 0.1, "memory_bytes": 900 * MIB, **QUIET},
    "web": {"cpu_cores": 0.3, "memory_bytes": 300 * MIB, **QUIET},
}
ECS_USED = {name: {"cpu_cores": 0.1, "memory_bytes": 200 * MIB} for name in ("api", "web")}


def autoscaler(percent=50):
    made = hpa("web", 2, 12, percent)
    made["metadata"]["namespace"] = "shop"
    return made


def with_advice(controller, advice):
    changed, name = copy.deepcopy(controller), controller["metadata"]["name"]
    own = [each for each in advice if each["workload"].split("/")[-1] == name]
    changed["spec"]["template"]["spec"] = resized(controller["spec"]["template"]["spec"], own)
    return changed


def cluster(folder, controllers=CONTROLLERS, homes=HOMES, percent=50, gone=(), **status):
    items = [each for each in nodes(6) if each["metadata"]["name"] not in gone]
    for name, controller in controllers.items():
        items += running(controller, *homes[name], status=status.get(name))
    scaler = autoscaler(percent)
    scaler["metadata"]["uid"] = "stamped-by-the-server"
    return dump(folder, *items, scaler)


def ecs_cluster(folder):
    made = EcsDump(folder)
    for name in "abc":
        made.instance(name)
    made.service("web", on="ab", cpu=1024, mib=2048)
    made.fargate("api", 2, 2048, 4096)
    for _ in range(2):
        made.task("api", "service:api", "none")
    return made


def _save(source):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = {
            "": [cluster(folder).name, "--usage", usage(folder, USED, days=9).name],
            "-ecs": ["ecs", "--usage", usage(folder, ECS_USED, days=9, name="ecs.csv").name],
            "-table": ["--usage", "usage.csv"],
        }
        ecs_cluster(folder).write()
        RELEASED.mkdir(exist_ok=True)
        for command, suffix in [("recommend", each) for each in inputs] + [
            ("plan", ""),
            ("plan", "-ecs"),
        ]:
            printed = subprocess.check_output(
                [sys.executable, "-m", "tonnage", command, *inputs[suffix], "-o", "json"],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": source},
            )
            (RELEASED / f"{command}{suffix}.json.gz").write_bytes(gzip.compress(printed, mtime=0))


if __name__ == "__main__":
    _save(sys.argv[1])
