"""One generated cluster, given to every command: all must see the same pods and requests."""

import random

import pytest

import tonnage
from tests.support import builders
from tests.support.planning import write_usage

NODES, CPUS, GIBS, GPUS = 6, 16, 64, 4


def generated(seed):
    """The objects, and the pods, cores, GiB and GPUs that run, added up as they are made."""
    rng, items, truth = random.Random(seed), [], [0, 0.0, 0.0, 0.0]
    for n in range(NODES):
        gpus = {"nvidia.com/gpu": str(GPUS)} if n == 0 else {}
        items.append(builders.node(f"n{n}", str(CPUS), f"{GIBS}Gi", {"pool": "ab"[n % 2]}, gpus))

    def add(workload, pods, cores, gib, gpus=0.0):
        items.append(workload)
        for column, amount in enumerate((1, cores, gib, gpus)):
            truth[column] += pods * amount

    for pool, pods in (("a", NODES // 2), ("none", 0)):
        agent = {"kind": "DaemonSet", "nodeSelector": {"pool": pool}}
        add(builders.workload(f"agent-{pool}", 1, "500m", **agent), pods, 0.5, 1)
    for index in range(5):
        replicas, cores, gib = rng.randint(1, 4), rng.randint(1, 8) / 4, rng.randint(1, 4)
        extra = rng.choice([0, 0.25])
        sidecar = builders.container("proxy", str(extra)) | {"restartPolicy": "Always"}
        spec = {"initContainers": [sidecar]} if extra else {}
        made = builders.workload(f"w{index}", replicas, str(cores), f"{gib}Gi", **spec)
        add(made, replicas, cores + extra, gib)
    shared = builders.workload("infer", replicas := rng.randint(2, 5))
    shared["spec"]["template"]["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    add(shared, replicas, 1, 1, 0.5)
    add(builders.workload("train", 1, limits={"nvidia.com/gpu": "1"}), 1, 1, 1, 1)
    return items, truth


def shares_of(allocated):
    return pytest.approx((allocated.cpu, allocated.memory, allocated.gpu), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_every_command_sees_the_same_pods_and_requests(tmp_path, seed):
    items, (pods, cores, gib, gpus) = generated(seed)
    path = builders.write_list(tmp_path, *items)
    shares = cores / (NODES * CPUS), gib / (NODES * GIBS), gpus / GPUS

    placed = tonnage.place(path).outcome
    assert (placed.placed, placed.pending, shares) == (pods, 0, shares_of(placed.allocated))

    packed = tonnage.pack(path, policy="best-fit", tune_scheduler=False)
    assert packed.running_pods + packed.runs[0].placed == pods
    assert shares == shares_of(packed.runs[0].allocated)

    tiers = tonnage.profile(path).tiers
    assert sum(each.cpu_allocated for each in tiers) == pytest.approx(shares[0])
    assert sum(each.memory_allocated for each in tiers) == pytest.approx(shares[1])

    plan = tonnage.plan(path, survive="none", surge=False)
    gone = {each.node for each in plan.removals}
    agents = sum(int(node[1:]) % 2 == 0 for node in gone)
    assert "n0" not in gone
    assert len(plan.assignments) == pods - agents
    assert plan.after.cpu_request_cores == pytest.approx(cores - 0.5 * agents)
    assert plan.after.allocated.gpu == pytest.approx(shares[2])

    usage = write_usage(tmp_path, 1, **{f"w{index}": (0.1, 0.5) for index in range(5)})
    assert tonnage.simulate(path, usage=usage).runs[0].jobs == pods - NODES // 2


def test_pods_that_share_a_gpu_need_one_in_every_command(tmp_path):
    def sharer(name, on=None):
        pod = builders.pod(name, on=on, owner="ReplicaSet/infer")
        return pod | {"metadata": pod["metadata"] | {"annotations": {"gpu-fraction": "0.5"}}}

    nodes = [builders.node(name, "16") for name in ("cpu-1", "cpu-2")]
    nodes.append(builders.node("gpu", "16", extra={"nvidia.com/gpu": "1"}))
    running = builders.write_list(tmp_path, *nodes, sharer("a", "gpu"), sharer("b", "gpu"))
    plan = tonnage.plan(running, survive="none")
    assert [each.node for each in plan.nodes] == ["gpu"]
    assert plan.after.lower_bound_cost == pytest.approx(plan.after.hourly_cost, rel=1e-3)

    waiting = builders.write_list(tmp_path, *nodes, *map(sharer, "abcdef"), name="pending.json")
    assert tonnage.place(waiting).outcome.placed == 2
    assert tonnage.pack(waiting, policy="best-fit", tune_scheduler=False).runs[0].placed == 2
