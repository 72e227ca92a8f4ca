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
from tonnage.sources.cloudwatch.reservations import DeploymentHistory, Reservation, same_size_since
from tonnage.sources.cloudwatch.services import host_cores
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


@pytest.mark.parametrize(
    ("seconds", "expected"), [(60, [("app", 1.5, 3600)]), (30, []), (-60, [("app", 0.75, 900)])]
)
def test_percentages_are_of_the_size_at_the_time(endpoint, monkeypatch, seconds, expected):
    """The service shrinks after, within or before the minute that it reports."""

    def sizes(_self, _service, today, _start):
        return [(0, Reservation(1, 4000 * MIB)), (MINUTE.timestamp() + seconds, today)]

    monkeypatch.setattr(DeploymentHistory, "sizes", sizes)
    source = fetched(endpoint, Cluster())
    assert used(source, "web")[:1] == expected
    assert used(source, "insightful") == [("app", 0.25, 700)]
    assert ("its size is not known" in reasons(source)) == (not expected)


def day(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number - 1)


ROLLED_BACK = {
    "clusterArn": "prod",
    "serviceName": "web",
    "taskDefinition": "web:1",
    "deployments": [{"createdAt": day(14)}],
}
SMALL, LARGE = Reservation(0, 1024 * MIB), Reservation(0, 4096 * MIB)


def expect_definition(stub, revision, memory, registered):
    described = {"containerDefinitions": [app(memory=memory)], "registeredAt": day(registered)}
    asked = {"taskDefinition": f"web:{revision}"}
    stub.add_response("describe_task_definition", {"taskDefinition": described}, asked)


def test_the_record_of_deployments_gives_each_size_with_rollbacks():
    """Revision 2 fails and ECS rolls it back. It then runs, until a person goes back to 1."""

    def deployment(start, target, status="SUCCESSFUL"):
        return {
            "serviceDeploymentArn": f"d{start}",
            "startedAt": day(start),
            "finishedAt": day(start + 0.5),
            "status": status,
            "sourceServiceRevisions": [{"arn": f"r{3 - target}"}],
            "targetServiceRevision": {"arn": f"r{target}"},
        }

    failed = deployment(2, 2, "ROLLBACK_SUCCESSFUL") | {"rollback": {"serviceRevisionArn": "r1"}}
    record = [deployment(14, 1), deployment(4, 2), failed]
    briefs = [{key: e[key] for key in ("serviceDeploymentArn", "finishedAt")} for e in record]
    ecs = boto3.client("ecs")
    with Stubber(ecs) as stub:
        first_page = {"serviceDeployments": briefs[:1], "nextToken": "more"}
        stub.add_response("list_service_deployments", first_page)
        stub.add_response("list_service_deployments", {"serviceDeployments": briefs[1:]})
        asked = {"serviceDeploymentArns": ["d14", "d4", "d2"]}
        stub.add_response("describe_service_deployments", {"serviceDeployments": record}, asked)
        for revision, memory in [(1, 1024), (2, 4096)]:
            found = {"serviceRevisions": [{"taskDefinition": f"web:{revision}"}]}
            stub.add_response("describe_service_revisions", found)
            expect_definition(stub, revision, memory, -30)
        first, *changes = DeploymentHistory(ecs).sizes(ROLLED_BACK, SMALL, day(1).timestamp())
    expected = {2: None, 2.5: SMALL, 4: None, 4.5: LARGE, 14: None, 14.5: SMALL}
    assert first[1] == SMALL
    assert changes == [(day(number).timestamp(), size) for number, size in expected.items()]


def test_without_that_record_a_rollback_ends_what_is_known():
    ecs = boto3.client("ecs")
    with Stubber(ecs) as stub:
        stub.add_client_error("list_service_deployments", "AccessDeniedException")
        expect_definition(stub, 1, 1024, -30)
        expect_definition(stub, 2, 4096, 2)
        (_, before), last = DeploymentHistory(ecs).sizes(ROLLED_BACK, SMALL, day(1).timestamp())
    assert (before, last) == (None, (day(14).timestamp(), SMALL))


@pytest.mark.parametrize(
    ("units", "since_day"), [([512, 512, 512, 512], 2), ([512, 512, 256], 8), ([512, 256], 10)]
)
def test_revisions_are_walked_back_to_the_last_resize(units, since_day):
    """Revisions 5, 4, 3 and 2 date from days 9, 8, 5 and 1. The newest was deployed on day 10."""
    ecs = boto3.client("ecs")
    with Stubber(ecs) as stub:
        for revision, cpu, registered in zip([5, 4, 3, 2], units, [9, 8, 5, 1], strict=False):
            described = {"containerDefinitions": [app(cpu=cpu)], "registeredAt": day(registered)}
            asked = {"taskDefinition": f"web:{revision}"}
            stub.add_response("describe_task_definition", {"taskDefinition": described}, asked)
            if revision == 5:
                stub.add_client_error("describe_task_definition", "ClientException")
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
