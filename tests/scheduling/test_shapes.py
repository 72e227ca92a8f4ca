"""The index of shapes against trying every shape."""

import random

from tests.support import builders
from tonnage.model.constraints import PodAffinityTerm
from tonnage.model.selectors import HOSTNAME, LabelSelector, Requirement, selects
from tonnage.scheduling.shapes import ShapeIndex, ShapeTable

NAME = "kubernetes.io/metadata.name"


def random_selector(rng, keys, values):
    requirements = [
        Requirement(rng.choice(keys), operator, tuple(rng.choices(values, k=rng.randint(1, 3))))
        for operator in rng.choices(["In", "In", "NotIn", "Exists"], k=rng.randint(0, 2))
    ]
    return LabelSelector(match_expressions=tuple(requirements))


def test_a_term_targets_the_shapes_that_its_selectors_match(tmp_path):
    rng, pods, found = random.Random(0), [], 0
    for index in range(40):
        labels = {key: rng.choice("abcd") for key in "xy" if rng.random() < 0.8}
        pods.append(builders.pod(f"p{index}", labels=labels))
        pods[-1]["metadata"]["namespace"] = rng.choice("mno")
    cluster = builders.cluster_of(tmp_path, *pods)
    shapes = ShapeTable(cluster.pods, cluster).shapes
    index = ShapeIndex(shapes, cluster)
    for _ in range(300):
        owner, labels = rng.choice(shapes), random_selector(rng, "xyz", "abcde")
        named = tuple(rng.sample("mnop", rng.choice([0, 0, 2])))
        spaces = rng.choice([None, random_selector(rng, [NAME], "mnop")])
        term = PodAffinityTerm(
            topology_key=HOSTNAME,
            label_selector=labels,
            namespaces=named,
            namespace_selector=spaces,
        )
        namespaces = {n for n in "mno" if spaces and selects(spaces.requirements, {NAME: n})}
        namespaces |= set(named) if named or spaces else {owner.namespace}
        expected = {
            number
            for number, shape in enumerate(shapes)
            if shape.namespace in namespaces and selects(labels.requirements, shape.labels)
        }
        assert index.targeted(term, owner) == expected
        found += bool(expected)
    assert found > 100
