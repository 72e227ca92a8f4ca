"""A Compose project is one host."""

import pytest

import tonnage
from tests.support.auditing import written

CATALOG = (
    "name,vcpu,memory_mib,max_pods,usd_per_hour\n"
    "small,2,4096,1,0.04\nmedium,4,8192,1,0.20\nlarge,8,32768,1,0.50\n"
)


def project(folder, **settings):
    services = {name: {"image": name, **settings} for name in ("web", "db")}
    return written(folder, {"services": services}, name="compose.yaml")


@pytest.mark.parametrize(("limit", "is_over"), [("3g", True), ("2g", False)])
def test_limits_that_pass_the_host_s_memory_are_in_the_headline(cli, tmp_path, limit, is_over):
    out = cli("plan", project(tmp_path, mem_limit=limit), "--nodes", "cpu=2,memory=4Gi").out
    assert ("In doubt: the host's memory" in " ".join(out.split())) == is_over
    assert ("add up to 6Gi, on a host of 4Gi" in out) == is_over


@pytest.mark.parametrize("setting", ["mem_reservation", "mem_limit"])
@pytest.mark.parametrize("survive", [None, "node"])
def test_one_host_holds_it_all_though_two_would_be_cheaper(tmp_path, setting, survive):
    catalog = written(tmp_path / "prices", CATALOG, name="types.csv")
    result = tonnage.plan(project(tmp_path, **{setting: "3g"}), catalog=catalog, survive=survive)
    assert [(each.node_type, each.pods) for each in result.nodes] == [("medium", 2)]
    assert (result.survive, result.doubts) == ("none", [])


def test_what_does_not_fit_gets_no_second_host(tmp_path):
    result = tonnage.plan(project(tmp_path, mem_reservation="3g"), nodes="cpu=2,memory=4Gi")
    assert (result.after.nodes, result.after.unplaced) == (1, 1)
