import pytest

from tests.sources.prometheus.planted import MIB, UNTIL


def test_advice_without_cluster_access_and_again_from_the_saved_table(cli, url, tmp_path):
    def web(*source):
        found = cli("recommend", *source, "--strategy", "peak", "-o", "json").json()
        [advice] = [
            each
            for each in found["recommendations"]
            if (each["workload"], each["container"]) == ("shop/Deployment/web", "app")
        ]
        return advice["memory_request_bytes"], advice["current_cpu_request_cores"]

    saved = tmp_path / "usage.parquet"
    server = ["--prometheus", url, "--until", UNTIL, "--prometheus-namespace", "shop"]
    assert web(*server, "--history", "2d", "--save-usage", saved) == (1035 * MIB, 2)
    assert web("--usage", saved) == (1035 * MIB, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--usage u.csv --prometheus {url}", "cannot be given together with --usage"),
        ("--usage u.csv --save-usage v.csv", "--save-usage: needs --prometheus or --cloudwatch"),
        ("--prometheus-token hunter2", "--prometheus-token: needs --prometheus"),
        ("--prometheus {url} --prometheus-header hunter2", "expected 'Name: value'"),
        ("--prometheus {url}/graph", "comes before /api/v1"),
    ],
)
def test_mistaken_flags_are_explained_without_their_secrets(cli, url, flags, message):
    outcome = cli("recommend", *flags.format(url=url).split())
    assert outcome.status == 2
    assert message in outcome.err
    assert "hunter2" not in outcome.err


def test_a_plan_without_cluster_access(cli, url):
    server = ["--prometheus", url, "--until", UNTIL, "--prometheus-namespace", "shop"]
    plan = cli("plan", *server, "--nodes", "cpu=10,memory=16Gi", "-o", "json").json()
    assert (plan["before"]["nodes"], plan["after"]["nodes"], plan["after"]["unplaced"]) == (2, 1, 0)
    assert sum(each["workload"] == "shop/Deployment/web" for each in plan["assignments"]) == 3
