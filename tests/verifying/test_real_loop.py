"""Plan, write, review, apply and verify, with the real API server, scheduler and controllers."""

import shutil
import subprocess
import time

import pytest

from tests.support.autoscaled import START
from tests.support.control_plane import control_plane
from tests.support.kubelet import running_kubelet
from tests.support.planned_shop import CONTROLLERS, USED
from tests.support.programs import program
from tests.support.shop import manifests, nodes, usage


def test_the_weekly_loop(cli, tmp_path):
    base = manifests(tmp_path, "base", *CONTROLLERS.values())
    head, saved = tmp_path / "head", tmp_path / "plan.json"
    shutil.copytree(base, head)
    # Usage that ends before the pods began gives no advice.
    today = int(time.time() - START) // 86_400
    with control_plane() as plane, running_kubelet(plane) as kubelet:
        live = "--kubeconfig", plane.kubeconfig

        def kubectl(*arguments):
            cache = "--cache-dir", tmp_path / "cache"
            command = [program("kubectl"), *live, *cache, "--namespace=shop", *arguments]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

        def apply(folder):
            kubectl("apply", "--validate=false", "--filename", folder)
            kubectl("rollout", "status", "deployment", "--timeout=120s")
            settle()

        def settle():
            def all_run():
                pods = [p for p in kubelet.pods() if "deletionTimestamp" not in p["metadata"]]
                return [pod["status"]["phase"] for pod in pods] == ["Running"] * 6

            plane.wait("six running pods", all_run)

        def verify(used, *more):
            week = usage(tmp_path, used, first_day=today + 1, days=1)
            outcome = cli("verify", saved, *live, "--usage", week, *more, "-o", "json")
            return outcome.status, outcome.json()

        plane.create_all([{"kind": "Namespace", "metadata": {"name": "shop"}}, *nodes(6)])
        plane.start_scheduler()
        plane.start_controllers()
        apply(base)

        past = usage(tmp_path, USED, first_day=today - 8, days=9)
        planned = cli("plan", head, *live, "--usage", past, "--write", "-o", "json")
        saved.write_text(planned.out)
        going = [each["node"] for each in planned.json()["removals"]]
        assert going

        reviewed = cli(
            "review", *live, "--base", base, "--head", head, "--usage", past, "-o", "json"
        )
        review = reviewed.json()
        assert (reviewed.status, review["unplaced"], review["findings"]) == (0, 0, [])
        worth = sum(each["hourly_value"] for each in planned.json()["changes"])
        assert review["reserved_hourly_change"] == pytest.approx(-worth, abs=1e-5)
        assert {each["state"] for each in verify(USED)[1]["changes"]} == {"not-applied"}

        apply(head)
        kubectl("cordon", *going)
        for pod in kubelet.pods():
            if pod["spec"]["nodeName"] in going and "deletionTimestamp" not in pod["metadata"]:
                kubectl("delete", "pod", pod["metadata"]["name"])
        settle()
        kubectl("delete", "node", *going)
        status, verified = verify(USED)
        assert (status, [each["state"] for each in verified["changes"]]) == (0, ["applied"] * 3)
        saving = verified["saving"]
        assert (
            saving["got_hourly"] == saving["promised_hourly"] == pytest.approx(0.192 * len(going))
        )

        killed = USED | {"api": USED["api"] | {"oom_kills": lambda hour: int(hour % 24 == 4)}}
        assert verify(killed, head, "--write")[0] == 1
        apply(head)
        stored = plane.api.call("GET", "/apis/apps/v1/namespaces/shop/deployments/api")
        limits = stored["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        assert limits["memory"] == "4Gi"
