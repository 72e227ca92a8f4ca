# ruff: noqa: E501
import gzip
import json

import pytest

from tests.support.shared import shared
from tonnage import InputError
from tonnage.simulation.jobs import job_frame
from tonnage.sources.jobs.formats import read_work

GIB = 2**30
SACCT = """JobID|User|Account|State|Submit|Start|Elapsed|Timelimit|AllocTRES|ReqMem|NCPUS|NNodes
7|ann|lab|COMPLETED|2025-01-01T00:00:10|2025-01-01T00:01:00|1-02:03:04|UNLIMITED|cpu=16,gres/gpu:a100=4,gres/gpu=4,mem=64G,node=2||16|2
7.batch||lab|COMPLETED|2025-01-01T00:01:00|2025-01-01T00:01:00|1-02:03:04||cpu=8||8|1
8_1|bob|lab|FAILED|2025-01-01T00:00:00|2025-01-01T00:00:00|05:30|01:00:00||2Gc|3|1
9|bob|lab|CANCELLED by 5|2025-01-01T00:00:20|None|00:00:00|10:00||1Gn|1|1
10|bob|lab|RUNNING|2025-01-01T00:00:30|2025-01-01T00:00:30|00:00:09|10:00|gres/gpu:t4=1,gres/gpu:v100=2|1Gn|1|2
"""
SWF = """; MaxProcs: 64
1 0 5 100 4 -1 -1 4 300 1024 1 7 2 -1 1 -1 -1 -1
2 9 -1 -1 -1 -1 -1 8 300 -1 5 7 2 -1 1 -1 -1 -1
"""
SCENARIO = """version = 1
[arrivals]
per_hour = 36
[[classes]]
name = "a"
share = 0.5
duration = { distribution = "fixed", mean = 5 }
[[classes]]
name = "b"
share = 0.5
memory = "1Gi"
duration = { distribution = "pareto", mean = "1h", alpha = 2.5 }
"""


@pytest.fixture
def read(tmp_path):
    def from_content(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_work(path)

    return from_content


def rows(log, *columns):
    return job_frame(log).select(columns).rows()


def reasons(log):
    return [each.reason for each in log.skipped]


def test_jobs_are_sorted_by_submit_and_ties_keep_file_order(read):
    log = read("job,submit,duration,memory\nz,5,1h,2Gi\ny,1,2,\nx,5,3,1\n")
    assert rows(log, "job", "duration", "memory") == [
        ("y", 2, 0),
        ("z", 3600, 2 * GIB),
        ("x", 3, 1),
    ]


def test_unusable_rows_are_counted_by_cause(read):
    log = read(
        "job,submit,duration,gpus\na,,1,1\nb,-1,1,1\nc,1,,1\nd,1,inf,1\ne,1,1,-2\nf,1,1,1.5\n"
    )
    assert rows(log, "job", "gpus") == [("f", 2)]
    assert reasons(log) == [
        "1 row with no submit (line 2)",
        "1 row with no duration (line 4)",
        "1 row with a negative submit (line 3)",
        "1 row with duration out of range (line 5)",
        "1 row with a negative gpus (line 6)",
    ]
    assert "rounded up" in log.notes[0]


def test_sacct_gives_jobs_without_their_steps(read):
    log = read(SACCT)
    assert rows(log, "job", "duration", "estimate", "cpu", "memory", "gpus") == [
        ("8_1", 330, 3600, 3, 6 * GIB, 0),
        ("7", 93_784, None, 16, 64 * GIB, 4),
        ("10", 9, 600, 1, 2 * GIB, 3),
    ]
    assert ["steps" in reasons(log)[0], "never started" in reasons(log)[1]] == [True, True]
    assert "still running" in log.notes[0]


def test_swf_is_read_gzipped_and_brings_its_machine(read):
    log = read(gzip.compress(SWF.encode()))
    assert rows(log, "duration", "estimate", "cpu", "memory", "user") == [(100, 300, 4, 2**22, "7")]
    assert (log.nodes[0].allocatable["cpu"], reasons(log)) == (
        64_000,
        ["1 row with no duration (line 3)"],
    )


def test_helios_as_published_is_read(read):
    header = "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue"
    log = read(f"{header}\n1,u,v,16,64,2,COMPLETED,1970-01-02 00:00:00,,,77,0\n")
    assert rows(log, "submit", "duration", "gpus", "cpu", "team") == [(86_400, 77, 16, 64, "v")]


def test_each_parallel_pod_of_a_finished_kubernetes_job_is_a_job(read):
    def job(name, status):
        container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": 2, "cpu": "500m"}}}
        spec = {"parallelism": 2, "template": {"spec": {"containers": [container]}}}
        metadata = {"name": name, "namespace": "ml", "creationTimestamp": "1970-01-01T00:00:05Z"}
        status = {"startTime": "1970-01-01T00:01:00Z", **status}
        return {"kind": "Job", "metadata": metadata, "spec": spec, "status": status}

    failure = {"type": "Failed", "status": "True", "lastTransitionTime": "1970-01-01T00:01:07Z"}
    done = job("done", {"completionTime": "1970-01-01T00:03:00Z"})
    items = [done, job("failed", {"conditions": [failure]}), job("running", {})]
    log = read(json.dumps({"kind": "List", "items": items}))
    assert rows(log, "job", "submit", "duration", "gpus", "cpu")[1:3] == [
        ("ml/done#1", 5, 120, 2, 0.5),
        ("ml/failed#0", 5, 7, 2, 0.5),
    ]
    assert rows(log, "job", "duration")[-1] == ("ml/running#1", 120)
    assert "still running, taken to end at the dump's last event" in log.notes[-1]


def test_a_scenario_reads_the_same_from_toml_and_yaml(read):
    from_yaml = read(
        "version: 1\narrivals: {per_second: 0.01}\nclasses:\n"
        "- {name: a, share: 0.5, duration: {distribution: fixed, mean: 5s}}\n"
        "- {name: b, share: 0.5, memory: 1Gi, duration: {distribution: pareto, mean: 3600, alpha: 2.5}}\n"
    )
    assert from_yaml == read(SCENARIO)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (SCENARIO.replace("version = 1", "version = 2"), 1, "version must be 1"),
        (SCENARIO.replace("memory", "memroy"), 11, "did you mean memory"),
        (SCENARIO.replace("2.5", "0.9"), 12, "alpha"),
        (SCENARIO.replace(", alpha = 2.5", ""), 12, "alpha is needed"),
        (SCENARIO.replace("36", "nan"), 3, "per_hour"),
        (SCENARIO.replace("0.5", "0.4"), 4, "add up to 0.8"),
        (SCENARIO.replace('"1h"', '"1h'), 12, "not valid TOML"),
        (SWF + "3 9 1\n", 4, "expected 18 numbers"),
        (SACCT.replace("05:30", "soon"), 4, "elapsed: cannot read 'soon'"),
        ("JobID    JobName\n-------- -------\n1  a\n", None, "--parsable2"),
        ("job,submit,duration,tier\na,1,1,gold\n", 2, "unknown tier 'gold'"),
        ("job,submit,duration\na,1,-1\n", None, "no usable jobs; 1 row with a negative"),
        ("kind: Node\nmetadata: {name: a}\n", None, "has no Jobs"),
    ],
)
def test_bad_input_names_its_line_and_cause(read, content, line, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read(content)
    assert raised.value.line == line


@pytest.mark.parametrize(
    ("file", "jobs"),
    [
        ("helios/helios_trace.csv.gz", 125_303),
        ("helios/helios_venus_2vc_sept.csv", 1867),
        ("openb/openb_pod_list_default.csv.gz", 8152 - 897),
        ("alibaba2025/disaggregated_DLRM_trace.csv.gz", 23_871),
        ("swf/NASA-iPSC-1993-3.1-cln.swf.gz", 18_239),
        ("sacct/slurm2sql-test-data1.csv", 2),
        ("sacct/sample_eagle_data.csv", 1000),
    ],
)
def test_a_published_trace_has_the_jobs_that_its_description_says(file, jobs):
    assert len(read_work(shared(f"traces/{file}"))) == jobs
