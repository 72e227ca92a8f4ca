import itertools
import random

import pytest

from tests.support.builders import cluster_of, node, pod, write_list
from tests.support.gangs import GPU, gpu_node, gpu_pod
from tonnage.packing.fragmentation import fragmentation_of


def serving(layout, **fields):
    """A node of 8 GPUs for each list, with a pod of each size in it."""
    items = [gpu_node(f"g{n}") for n in range(len(layout))]
    for n, sizes in enumerate(layout):
        for k, gpus in enumerate(sizes):
            items.append(
                gpu_pod(f"p{n}-{k}", gpus, on=f"g{n}", owner=f"ReplicaSet/p{n}-{k}", **fields)
            )
    return items


def fits(sizes, room):
    return not sizes or any(
        fits(sizes[1:], [*room[:n], free - sizes[0], *room[n + 1 :]])
        for n, free in enumerate(room)
        if free >= sizes[0]
    )


def by_trying_everything(layout):
    """The most nodes that can be emptied, and the fewest moves for that."""
    best = (0, 0)
    for going in itertools.product((False, True), repeat=len(layout)):
        sizes = [gpus for each in itertools.compress(layout, going) for gpus in each]
        if fits(
            sizes, [8 - sum(each) for each, goes in zip(layout, going, strict=True) if not goes]
        ):
            best = max(best, (sum(going), -len(sizes)))
    return best[0], -best[1]


def test_the_report_leads_with_the_moves(tmp_path, cli):
    text = cli("pack", write_list(tmp_path, *serving([[2]] * 4))).out
    assert text.startswith("24 GPUs free, 0 whole nodes free; 3 moves free 3 nodes.")


def test_no_other_choice_frees_more_nodes_or_takes_fewer_moves(tmp_path):
    dice, mixes = (
        random.Random(1),
        [[1], [2], [4], [3], [5], [1, 1], [2, 1], [4, 2], [3, 3], [1, 1, 2]],
    )
    for _ in range(25):
        layout = dice.choices(mixes, k=6)
        found = fragmentation_of(cluster_of(tmp_path, *serving(layout)))
        assert (len(found.freed_nodes), len(found.moves)) == by_trying_everything(layout)
        assert found.optimal
        held = {f"g{n}": sum(sizes) for n, sizes in enumerate(layout)}
        for move in found.moves:
            gpus = layout[int(move.pod[-3])][int(move.pod[-1])]
            held[move.from_node] -= gpus
            held[move.to_node] += gpus
        assert max(held.values()) <= 8
        assert {name for name, gpus in held.items() if not gpus} == set(found.freed_nodes)


def test_a_pod_that_must_stay_is_not_moved_and_an_empty_node_takes_none(tmp_path):
    training = gpu_pod("train", 1, on="t", owner="Job/train")
    found = fragmentation_of(cluster_of(tmp_path, *serving([[4], []]), gpu_node("t"), training))
    assert (found.free_gpus, found.stranded_gpus, found.free_nodes) == (19, 11, 1)
    assert [(each.from_node, each.to_node) for each in found.moves] == [("g0", "t")]
    assert "GPU job" in found.stuck[0].reason


def test_rules_between_pods_hold(tmp_path):
    term = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    found = fragmentation_of(cluster_of(tmp_path, *serving([[2]] * 3, affinity=apart)))
    assert (found.moves, found.optimal) == ([], False)


@pytest.mark.parametrize(
    ("labels", "offered", "asked", "free"),
    [
        ({"nvidia.com/gpu.replicas": "4"}, {GPU: "8"}, {GPU: "1"}, 1.75),
        ({}, {"nvidia.com/mig-1g.5gb": "14"}, {"nvidia.com/mig-1g.5gb": "7"}, 1),
        ({"nvidia.com/gpu.product": "A100-MIG-3g.20gb"}, {GPU: "4"}, {GPU: "1"}, 1.5),
    ],
)
def test_slices_count_as_parts_of_a_card(tmp_path, labels, offered, asked, free):
    items = node("a", labels=labels, extra=offered), pod("p", on="a", limits=asked)
    assert fragmentation_of(cluster_of(tmp_path, *items)).free_gpus == free
