import json

import pytest

from tonnage import InputError
from tonnage.sources.jobs.formats import read_work
from tonnage.sources.pods.lists import read_pod_list
from tonnage.sources.tables.table import TableFile

SACCT = "JobID|JobName|State|Submit|Start|Elapsed\n"
EAGLE = "job_id,gpus_req,submit_time,run_time\n"
OPENB = "name,cpu_milli,memory_mib,num_gpu,creation_time,scheduled_time,deletion_time\n"


def sacct(job, name="train", state="COMPLETED", start="00:00:00", elapsed="01:00"):
    return f"{job}|{name}|{state}|2025-01-01T00:00:00|2025-01-01T{start}|{elapsed}\n"


def kubernetes_job(name):
    times = {"startTime": "2025-01-01T00:00:00Z", "completionTime": "2025-01-01T00:01:00Z"}
    metadata = {"name": name, "creationTimestamp": times["startTime"]}
    spec = {"template": {"spec": {"containers": [{"name": "main"}]}}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    return json.dumps(job | {"status": times}) + "\n"


@pytest.fixture
def save(tmp_path):
    def write(text):
        (path := tmp_path / "jobs").write_text(text)
        return path

    return write


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("job,submit,duration\n", "{},0,60\n".format),
        (SACCT, sacct),
        (EAGLE, "{},0,0,60\n".format),
        (OPENB, "{},1,1,0,0,0,60\n".format),
        ("", "{} 0 5 60 4 -1 -1 4 300 1024 1 7 2 -1 1 -1 -1 -1\n".format),
        ("", kubernetes_job),
    ],
    ids=["table", "sacct", "Eagle", "openb", "SWF", "Kubernetes"],
)
def test_logs_that_overlap_count_each_job_once(save, header, row):
    log = read_work(save(header + "".join(map(row, "123")) + header + "".join(map(row, "234"))))
    assert [name[-1] for name in log.ids] == list("1234")
    assert log.skipped[0].reason.startswith("2 rows of jobs that are listed more than once")


def test_sacct_keeps_the_end_of_a_job_seen_running_and_each_run_of_a_requeued_one(save):
    rows = sacct(1, state="RUNNING") + sacct(1, elapsed="05:00") + sacct(1, start="02:00:00")
    assert read_work(save(SACCT + rows)).duration_us.tolist() == [300e6, 60e6]


def test_alike_tasks_of_an_array_stay(save):
    array = "1,0,0,60\n1,0,0,60\n1,0,0,70\n2,0,5,60\n2,0,5,60\n"
    assert len(read_work(save(EAGLE + array))) == 5
    assert len(read_work(save(EAGLE + array[:27] + "3,0,9,1\n" + array[:27]))) == 4


def test_an_id_may_be_used_again_and_rows_without_one_may_be_alike(save):
    assert len(read_work(save("job,submit,duration\na,0,1\na,5,1\n,7,1\n,7,1\n"))) == 4


@pytest.mark.parametrize("second", ["a,0,2,x", "a,0,1,y"])
def test_one_job_with_two_sets_of_values_is_refused(save, second):
    with pytest.raises(InputError, match=r"jobs:3: 'a' is also on line 2"):
        read_work(save(f"job,submit,duration,task\na,0,1,x\n{second}\n"))


def test_a_pod_list_counts_each_pod_once(save):
    listed = read_pod_list(TableFile(save("namespace,pod,gpus\nx,a,1\ny,a,1\nx,a,1\n")))
    assert len(listed.pods) == 2
    assert listed.skipped[0].reason == "rows left out for repeating an earlier one: 1"


@pytest.mark.parametrize("names", [('"big', "b", 'run"'), ('"a" b', '5" disk', '"')])
def test_quotes_in_sacct_are_text(save, names):
    rows = "".join(sacct(job, name) for job, name in enumerate(names))
    assert read_work(save(SACCT + rows)).ids.to_list() == ["0", "1", "2"]


def test_sacct_saved_by_a_spreadsheet_keeps_its_durations(save):
    text = "JobID;Submit;Start;End\n1;14.3.2025 9:00;14.3.2025 9:00;14.3.2025 10:00\n"
    assert read_work(save(text)).duration_us.tolist() == [3600e6]


def test_submit_times_in_a_spreadsheets_days_are_not_taken_for_seconds(save):
    rows = "45727.25,60\n45728.5,60\n"
    with pytest.raises(InputError, match=r"jobs:2: .* a date kept as a number"):
        read_work(save("submit,duration\n" + rows))
    first, second = read_work(save("submit (days),duration\n" + rows)).submit_us
    assert second - first == 30 * 3600e6


@pytest.mark.parametrize("wild", ["1970-01-01", "2052-03-01"])
def test_a_wild_submit_time_is_left_out(save, wild):
    days = ["2025-03-01", "2025-03-02", wild, "2025-03-04", "2025-01-05"]
    log = read_work(save("submit,duration\n" + "".join(f"{day},60\n" for day in days)))
    assert len(log) == 4
    assert log.skipped[0].reason == "1 row with a submit time far from all the others (line 4)"
