"""Patches a file, and proves the diff with the real `git apply` and `patch`."""

import subprocess
from pathlib import Path

from tests.support.programs import program
from tonnage.api.patches import make_patches
from tonnage.model.recommendation import Recommendation
from tonnage.sources.manifests import read_cluster

MIB = 2**20
WEB = "default/Deployment/web"


def advice(cpu=None, memory=None, cpu_limit=None, workload=WEB, container="app", **fields):
    """`memory` is the request and the limit in MiB, or a pair of them."""
    request, limit = memory if isinstance(memory, tuple) else (memory, memory)
    request, limit = request and request * MIB, limit and limit * MIB
    return Recommendation(workload, container, cpu, cpu_limit, request, limit, "", **fields)


def patch_text(text, *recommendations, name="app.yaml"):
    """The patches and the edited text of a file in the current folder."""
    content = text if isinstance(text, bytes) else text.encode()
    Path(name).write_bytes(content)
    patches = make_patches(read_cluster([name]), recommendations)
    assert_diff_applies(patches)
    after = patches.files[name].after if patches.files else content
    return patches, after if isinstance(text, bytes) else after.decode()


def assert_diff_applies(patches):
    if not patches.diff:
        return
    for command in (["git", "apply", "--whitespace=nowarn"], ["patch", "-p1", "-F0", "--binary"]):
        command[0] = program(command[0])
        done = subprocess.run(
            command, input=patches.diff.encode(errors="surrogateescape"), capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert b"offset" not in done.stdout
        for name, rewrite in patches.files.items():
            assert Path(name).read_bytes() == rewrite.after
            Path(name).write_bytes(rewrite.before)


def write_usage(*workloads, cores=0.5, memory_bytes=3e8):
    """Ten days of steady usage by containers named `app`, in the current folder."""
    rows = [
        f"{1_700_000_000 + 300 * step},{name},app,{cores},{memory_bytes}"
        for step in range(3000)
        for name in workloads
    ]
    header = "timestamp,workload,container,cpu_cores,memory_bytes"
    Path("usage.csv").write_text("\n".join([header, *rows]))
    return "usage.csv"
