"""Every command on the sample and the examples. `python -m tests.saved_outputs.commands` saves
what they print, once a change to it is known to be right; name some to save only those.
"""

import contextlib
import gzip
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.planning import write_fixed_sample
from tonnage.cli.app import run

SAVED = Path(__file__).parent
EXAMPLES = SAVED.parents[1] / "examples"

USAGE = "--usage sample/usage.parquet"
COMMANDS = {
    "audit": "audit sample/manifests.yaml",
    "audit-examples": "audit examples/audit/shop.yaml examples/audit/ecs.yaml",
    "recommend": f"recommend sample/cluster.json {USAGE}",
    "backtest": f"backtest {USAGE}",
    "replay": f"replay sample/cluster.json {USAGE} --catalog sample/catalog.csv --history 6h",
    "profile": f"profile sample/cluster.json {USAGE}",
    "place": "place sample/cluster.json --drain topology.kubernetes.io/zone=zone-a --headroom",
    "place-manifests": "place sample/manifests.yaml --nodes count=6,cpu=16,memory=64Gi "
    "--survive node",
    "plan-autoscaled": f"plan sample/cluster.json {USAGE} --catalog sample/catalog.csv "
    "--history 4d",
    "plan": f"plan sample/fixed.json {USAGE}",
    "plan-catalog": f"plan sample/fixed.json {USAGE} --catalog sample/catalog.csv",
    "plan-manifests": f"plan sample/manifests.yaml {USAGE} --catalog sample/catalog.csv "
    "--survive zone --pool-memory",
    "plan-ecs": "plan examples/ecs",
    "pack": "pack sample/cluster.json --policy best-fit,tonnage",
    "pack-shared-gpus": "pack examples/gpu-packing/shared-gpus.yaml --policy all --seeds 2",
    "simulate-scenario": "simulate examples/short-and-long.toml",
    "simulate-jobs": "simulate sample/jobs.csv --nodes count=8,gpu=8",
}


def write_inputs(folder):
    shutil.copytree(EXAMPLES, folder / "examples")
    write_fixed_sample(folder / "sample")


def output_of(name, folder):
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        assert run([*COMMANDS[name].split(), "-o", "json"]) in (0, 1)
    return json.loads(printed.getvalue())


def saved(name):
    return json.loads(gzip.decompress((SAVED / f"{name}.json.gz").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for each in sys.argv[1:] or COMMANDS:
            text = json.dumps(output_of(each, scratch))
            (SAVED / f"{each}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
