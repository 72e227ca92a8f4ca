"""Compiles the scheduler in another process, while a first run reads its input."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tonnage.engine.compiler.cache import is_first_time
from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CPU, MEMORY, PODS
from tonnage.parallel import local_cores
from tonnage.scheduling.snapshot import ClusterSnapshot


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """The run takes the code from the cache, and waits for what is under way."""
    if local_cores() == 1 or not is_first_time("head-start"):
        yield
        return
    # Without -P, modules in the working folder would be run.
    command, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere) as process:
        try:
            yield
        finally:
            process.kill()


def _use_the_scheduler() -> None:
    nodes = [Node(name, {CPU: 1, MEMORY: 1, PODS: 1}) for name in "ab"]
    pod = Pod("pod", "default", PodSpec((Container("main", {CPU: 1}),)))
    snapshot = ClusterSnapshot(Cluster(), nodes, [pod])
    snapshot.schedule([0])
    snapshot.drain([0, 1])
    snapshot.explain(0)


if __name__ == "__main__":
    _use_the_scheduler()
