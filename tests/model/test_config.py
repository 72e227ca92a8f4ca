import random

from tests.support.builders import cluster_of, workload
from tonnage.model.config import Config, Waiver

PATTERNS = ["*", "web", "web*", "w?b-1", "[aw]*", "*-1", "shop/*", "shop/Deployment/api", "x", ""]


def test_the_index_finds_what_trying_every_statement_does(tmp_path):
    items = [workload(name) for name in ("web", "web-1", "api", "api-1")]
    for item in items[1:3]:
        item["metadata"]["namespace"] = "shop"
    workloads, draw = cluster_of(tmp_path, *items).workloads, random.Random(0)
    waivers = [
        Waiver(f"r{n % 5}", f"{n}", workload=draw.choice(PATTERNS), namespace=namespace)
        for n, namespace in enumerate(draw.choices(["*", "shop", "de*", "?hop", "x"], k=200))
    ]
    config = Config(waivers=tuple(waivers))

    for each in workloads:
        expected = {k: v for waiver in waivers for k, v in waiver.annotations(each).items()}
        assert config.applied_to(each).annotations == expected
    idle = sum(not any(map(waiver.containers_in, workloads)) for waiver in waivers)
    assert 0 < len(config.unmatched(workloads)) == idle < len(waivers)
