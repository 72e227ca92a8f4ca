"""Against moto on 127.0.0.1, and botocore's Stubber for what moto does not do."""

import time
from datetime import UTC, datetime, timedelta

import boto3
import numpy as np
import pytest
from botocore.stub import Stubber

from tests.support.aws import start_moto
from tests.support.usage_rows import reasons, rows_of
from tonnage import CloudWatch, InputError
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.workload import Workload
from tonnage.sources.cloudwatch import fetch
from tonnage.sources.cloudwatch.metrics import Metric, MetricReader
from tonnage.sources.cloudwatch.services import host_cores, same_size_since
from tonnage.sources.manifests import read_cluster
from tonnage.sources.usage.history import Period

MIB = 2**20
NOW = datetime.fromtimestamp(time.time() // 60 * 60, UTC)
#: After the services were deployed, so that the percentages are of their size.
UNTIL = NOW + timedelta(minutes=30)
MINUTE = UNTIL - timedelta(minutes=5)
INSIGHTS = "ECS/ContainerInsights"


def app(name="app", **fields):
    return {"name": name, "image": "a", **fields}


#: Each service's task definition, and what each of its tasks reports in one minute.
SERVICES = {
    "web": (
        {"containerDefinitions": [app(cpu=512, memory=2048, memoryReservation=1000)]},
        {"CPUUtilization": [20, 40, 150], "MemoryUtilization": [10, 20, 90]},
    ),
    "insightful": (
        {"containerDefinitions": [app(cpu=512, memory=2048)]},
        {"CPUUtilization": [1], "CpuUtilized": [256], "MemoryUtilized": [700]},
    ),
    "unreserved": (
        {"containerDefinitions": [app(memory=1000)]},
        {"CPUUtilization": [10], "MemoryUtilization": [50]},
    ),
    "whole": (
        {"containerDefinitions": [app(), app("logs")], "cpu": "2048", "memory": "4096"},
        {"CPUUtilization": [50], "MemoryUtilization": [25]},
    ),
    "mixed": (
        {"containerDefinitions": [app(memory=900), app("logs", memory=100)]},
        {"CPUUtilization": [50], "MemoryUtilization": [25]},
    ),
    "enhanced": (
        {"containerDefinitions": [app(memory=900), app("logs", memory=100)]},
        {"ContainerMemoryUtilized app": [600], "ContainerMemoryUtilized logs": [20]},
    ),
}


@pytest.fixture(scope="module")
def endpoint():
    server, url = start_moto()
    ecs, cloudwatch = (boto3.client(name, endpoint_url=url) for name in ("ecs", "cloudwatch"))
    ecs.create_cluster(clusterName="prod")
    for name, (definition, reports) in SERVICES.items():
        ecs.register_task_definition(family=f"{name}-task", **definition)
        ecs.create_service(cluster="prod", serviceName=name, taskDefinition=f"{name}-task:1")
        for key, values in reports.items():
            metric, *container = key.split()
            named = zip(
                ["ClusterName", "ServiceName", "ContainerName"],
                ["prod", name, *container],
                strict=False,
            )
            datum = {"Dimensions": [{"Name": k, "Value": v} for k, v in named], "Timestamp": MINUTE}
            cloudwatch.put_metric_data(
                Namespace=INSIGHTS if metric.endswith("Utilized") else "AWS/ECS",
                MetricData=[datum | {"MetricName": metric, "Value": value} for value in values],
            )
    yield url
    server.stop()


def fetched(endpoint, cluster):
    return open_usage(CloudWatch("prod", endpoint_url=endpoint, until=UNTIL), cluster, 1)


@pytest.fixture(scope="module")
def source(endpoint):
    cluster = Cluster()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetch, "host_cores", lambda *_: 8)
        usage = fetched(endpoint, cluster)
    assert {each.key for each in cluster.workloads} == {f"prod/Service/{n}" for n in SERVICES}
    return usage


def used(source, name):
    rows = rows_of(source).filter(workload=name if "/" in name else f"prod/Service/{name}")
    return [
        (container, cores and round(cores, 6), round(memory / MIB, 6))
        for container, cores, memory in rows.select("container", "cpu_cores", "memory_bytes").rows()
    ]


def test_percentages_become_cores_and_keep_the_peak_and_the_sum(source):
    assert used(source, "web") == [("app", 0.75, 900), ("app", 0.15, 150), ("app", 0.15, 150)]
    assert set(rows_of(source)["ms"]) == {(MINUTE.timestamp() + 60) * 1000}


def test_container_insights_come_first(source):
    assert used(source, "insightful") == [("app", 0.25, 700)]
    assert used(source, "enhanced") == [("app", None, 600), ("logs", None, 20)]


def test_with_cpu_0_the_host_is_the_denominator_and_it_says_so(source):
    assert used(source, "unreserved") == [("app", 0.8, 500)]
    assert "the CPU of prod/Service/unreserved is an estimate" in reasons(source)


def test_the_host_is_the_one_that_runs_the_tasks():
    cluster = Cluster(nodes=[Node("small", {"cpu": 2000}), Node("large", {"cpu": 8000})])
    pods = (Pod("task", "prod", PodSpec(()), node="large"),)
    assert host_cores(Workload("Service", "a", "prod", PodSpec(()), pods=pods), cluster) == 8
    assert host_cores(Workload("Service", "a", "prod", PodSpec(())), cluster) == 5


def test_a_task_is_split_only_where_the_split_does_not_matter(source):
    assert used(source, "whole") == [("app", 0.5, 512), ("logs", 0.5, 512)]
    assert used(source, "mixed") == []
    assert "containers of prod/Service/mixed cannot be told apart" in reasons(source)


def test_an_edited_file_does_not_change_the_denominator(endpoint, tmp_path):
    file = tmp_path / "task.json"
    file.write_text('{"family": "web-task", "containerDefinitions": [{"name": "app", "cpu": 64}]}')
    source = fetched(endpoint, read_cluster([file]))
    assert used(source, "ecs/TaskDefinition/web-task")[0] == ("app", 0.75, 900)


def test_percentages_from_before_a_resize_are_left_out(endpoint, monkeypatch):
    monkeypatch.setattr(fetch, "same_size_since", lambda *_: UNTIL.timestamp())
    source = fetched(endpoint, Cluster())
    assert used(source, "web") == []
    assert used(source, "insightful") == [("app", 0.25, 700)]
    assert "before its last resize" in reasons(source)


@pytest.mark.parametrize(
    ("units", "since_day"), [([512, 512, 512, 512], 2), ([512, 512, 256], 8), ([512, 256], 10)]
)
def test_revisions_are_walked_back_to_the_last_resize(units, since_day):
    """Revisions 5, 4, 3 and 2 date from days 9, 8, 5 and 1. The newest was deployed on day 10."""

    def day(number):
        return datetime(2025, 1, number, tzinfo=UTC)

    ecs = boto3.client("ecs")
    with Stubber(ecs) as stub:
        for revision, cpu, registered in zip([5, 4, 3, 2], units, [9, 8, 5, 1], strict=False):
            described = {"containerDefinitions": [app(cpu=cpu)], "registeredAt": day(registered)}
            asked = {"taskDefinition": f"web:{revision}"}
            stub.add_response("describe_task_definition", {"taskDefinition": described}, asked)
        service = {"taskDefinition": "web:5", "deployments": [{"createdAt": day(10)}]}
        assert same_size_since(ecs, service, day(2).timestamp()) == day(since_day).timestamp()


def read_pages(*pages):
    client, metric = boto3.client("cloudwatch"), Metric("AWS/ECS", "CPUUtilization", (), "Average")
    end = int(NOW.timestamp())
    with Stubber(client) as stub:
        for number, (status, minutes_ago, extra) in enumerate(pages, 1):
            times = [NOW - timedelta(minutes=each) for each in minutes_ago]
            result = {"Id": "m0", "StatusCode": status, "Timestamps": times, "Values": minutes_ago}
            more = {"NextToken": str(number)} if number < len(pages) else {}
            stub.add_response("get_metric_data", {"MetricDataResults": [result], **more, **extra})
        return MetricReader(client, Period(end - 240, end), "cloudwatch://prod").read([metric])[
            metric
        ]


def test_pages_are_joined():
    values = read_pages(("PartialData", [1, 2], {}), ("Complete", [4], {}))
    np.testing.assert_array_equal(values, [4, np.nan, 2, 1])


@pytest.mark.parametrize(
    "pages",
    [
        [("PartialData", [1], {})],
        [("InternalError", [1], {}), ("Complete", [2], {})],
        [("Forbidden", [], {})],
        [("Complete", [1], {"Messages": [{"Code": "MaxMetricsExceeded", "Value": "too many"}]})],
    ],
)
def test_an_incomplete_answer_is_an_error(pages):
    with pytest.raises(InputError, match="answer is incomplete"):
        read_pages(*pages)


@pytest.mark.parametrize(("days", "seconds"), [(14, 60), (15, 300), (62, 300), (90, 3600)])
def test_the_step_is_one_that_cloudwatch_still_has(days, seconds):
    assert MetricReader(None, Period.ending(None, days), "").step_seconds == seconds
