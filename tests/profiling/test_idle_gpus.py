import pytest

import tonnage
from tests.support.builders import node, pod, write_list
from tests.support.devices import claim_template, device_slice, from_template, gpu, wanted
from tests.support.gangs import gpu_node, gpu_pod


def profiled(folder, items, percents):
    """Each pod uses half its CPU, and its GPUs to that percentage."""
    rows = [
        f"{1796083200 + 300 * step},default/{name},main,0.5,{2**30},{percent}"
        for step in range(24)
        for name, percent in percents.items()
    ]
    header = "timestamp,workload,container,cpu_cores,memory_bytes,gpu_util_percent"
    (usage := folder / "usage.csv").write_text("\n".join([header, *rows]))
    return tonnage.profile(write_list(folder, *items), usage=usage)


def test_idle_gpus_are_priced_and_ranked_with_other_slack(tmp_path):
    pods = [gpu_pod("notebook", 8, on="a"), gpu_pod("server", 4, on="b", cpu="16")]
    items = [gpu_node("a"), gpu_node("b"), *pods, gpu_pod("unseen", 1, on="b")]
    result = profiled(tmp_path, items, {"notebook": 0, "server": 90, "unseen": ""})
    assert [each.name.split("/")[2] for each in result.by_workload] == [
        "notebook",
        "server",
        "unseen",
    ]
    assert [each.gpus_idle for each in result.by_workload] == pytest.approx([8, 0.4, 0])
    assert result.by_workload[0].idle_gpus_hourly_cost * 730 == pytest.approx(5840)
    assert result.slack_hourly_cost == pytest.approx(8.4 + 16.5 * 0.032)
    assert (result.tiers[0].gpu_used, result.unallocated_gpus) == pytest.approx((3.6 / 16, 3))


def test_a_time_slice_and_a_claim_cost_their_part_of_a_card(tmp_path):
    sliced = gpu_node("a", 8, {"nvidia.com/gpu.replicas": "4"}), gpu_pod("slice", 1, on="a")
    devices = node("b"), device_slice("b", [gpu(0), gpu(1)]), claim_template("t", wanted(2))
    claimant = pod("claim", on="b", resourceClaims=[from_template("t")])
    result = profiled(tmp_path, [*sliced, *devices, claimant], {"slice": 0, "claim": 25})
    assert [each.gpus_idle for each in result.by_workload] == pytest.approx([1.5, 0.25])
    assert result.tiers[0].gpu_allocated == pytest.approx(2.25 / 4)


def test_gpus_that_no_pod_holds_are_in_the_headline(tmp_path, cli):
    text = cli("profile", write_list(tmp_path, gpu_node("a"), pod("web", on="a"))).out
    assert "No pod holds 8 of the GPUs, at about $5,840 a month." in " ".join(text.split())
