import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonnage.model.container import Container, Unresolved
from tonnage.model.pod import PodSpec
from tonnage.model.resources import GIB, MIB
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.runtimes.launch import without_secrets
from tonnage.model.runtimes.memory import memory_settings
from tonnage.model.workload import Workload

LIMIT = Unresolved("limits.cpu")


def running(command="", image="shop/app:1", args="", hidden=False, limits=None, **env):
    return Container(
        "main",
        limits={"cpu": 2500} if limits is None else limits,
        image=image,
        command=tuple(shlex.split(command)),
        args=tuple(shlex.split(args)),
        env=env,
        has_hidden_env=hidden,
    )


# The container, then its runtime, usable CPUs, busy threads and what they follow.
CASES = [
    (running("node server.js"), "node", 1, 1, "fixed"),
    (running(image="node:20-alpine", args="npm start"), "node", 1, 1, "fixed"),
    (running(image="docker.n8n.io/n8nio/n8n:2", args="worker"), "node", 1, 1, "fixed"),
    (running(image="gcr.io/distroless/nodejs22-debian12", args="a.js"), "node", 1, 1, "fixed"),
    (running("npm run build"), "node", None, None, "unknown"),
    (running("node build/index.js"), "node", 1, 1, "fixed"),
    (running("python -m pytest -n auto"), "python", None, None, "unknown"),
    (running("node cluster.js"), "node", None, None, "unknown"),
    (running("node a.js", UV_THREADPOOL_SIZE="8"), "node", 9, 1, "fixed"),
    (running(image="calico/node:v3"), None, None, None, "unknown"),
    (running(image="prom/node-exporter"), None, None, None, "unknown"),
    (running(image="node:20", args="./start.sh"), None, None, None, "unknown"),
    (running("pm2-runtime start a.js -i 4"), "pm2", 4, 4, "fixed"),
    (running("pm2-runtime a.js -i max"), "pm2", None, None, "host"),
    (running("pm2-runtime ecosystem.config.js"), "pm2", None, None, "unknown"),
    (running("/usr/bin/python3.12 -u app.py"), "python", 1, 1, "fixed"),
    (running("python app.py", OMP_NUM_THREADS="4"), "python", 4, 4, "fixed"),
    (running("python app.py", PYTHON_GIL="0"), "python", None, None, "unknown"),
    (running("python train.py"), "python", None, None, "unknown"),
    (running("python a.py", image="pytorch/pytorch"), "pytorch", None, None, "host"),
    (running("gunicorn app:app --threads 8"), "gunicorn", 1, 1, "fixed"),
    (running("tini -- python -m gunicorn -w4 app:app"), "gunicorn", 4, 4, "fixed"),
    (running("gunicorn -w 2 app", WEB_CONCURRENCY="8"), "gunicorn", 2, 2, "fixed"),
    (running("gunicorn app", GUNICORN_CMD_ARGS="-b :80 -w 3"), "gunicorn", 3, 3, "fixed"),
    (running("gunicorn app", GUNICORN_CMD_ARGS=Unresolved()), "gunicorn", None, None, "unknown"),
    (running("gunicorn -w 2 app", OPENBLAS_NUM_THREADS="4"), "gunicorn", 8, 8, "fixed"),
    (running("gunicorn -c conf.py app"), "gunicorn", None, None, "unknown"),
    (running("gunicorn app", hidden=True), "gunicorn", None, None, "unknown"),
    (running("gunicorn -w $(CPUS) app", CPUS=LIMIT), "gunicorn", None, 3, "cpu-setting"),
    (running("sh -c 'migrate && exec uvicorn a --workers ${N:-3}'"), "uvicorn", 3, 3, "fixed"),
    (running("sh -c 'export WEB_CONCURRENCY=5; uvicorn a'"), "uvicorn", 5, 5, "fixed"),
    (running("sh -c 'uvicorn a --workers $(nproc)'"), "uvicorn", None, None, "host"),
    (running("sh -c 'uvicorn a --workers $N'"), "uvicorn", None, None, "unknown"),
    (running("sh -c 'node a.js & node b.js'"), None, None, None, "unknown"),
    (running("celery -A shop worker"), "celery", None, None, "host"),
    (running("celery -A shop worker -c 6"), "celery", 6, 6, "fixed"),
    (running("celery -A shop worker -P gevent -c 500"), "celery", 1, 1, "fixed"),
    (running("celery -A shop beat"), "celery", 1, 1, "fixed"),
    (running("bundle exec puma -w 3"), "puma", 3, 3, "fixed"),
    (running("bin/rails server", WEB_CONCURRENCY="auto"), "puma", None, None, "cpu-setting"),
    (running("bundle exec sidekiq -c 25"), "sidekiq", 1, 1, "fixed"),
    (running("bundle exec sidekiq", image="jruby:9"), "sidekiq", None, None, "cpu-setting"),
    (running(image="php:8.3-fpm"), "php-fpm", 5, None, "fixed"),
    (running(GOMAXPROCS="2"), "go", 2, 2, "fixed"),
    (running(GOMAXPROCS=LIMIT), "go", None, 3, "cpu-setting"),
    (running(GOMAXPROCS=LIMIT, limits={}), "go", None, None, "host"),
    (running("go run .", image="golang:1.24"), "go", None, None, "host"),
    (running("go run .", image="golang:1.25"), "go", None, None, "cpu-setting"),
    (running("java -jar a.jar"), "java", None, None, "cpu-setting"),
    (running(JAVA_TOOL_OPTIONS="-XX:ActiveProcessorCount=8"), "java", None, 8, "fixed"),
    (running("dotnet a.dll", DOTNET_PROCESSOR_COUNT="4"), "dotnet", None, 4, "fixed"),
    (running(TOKIO_WORKER_THREADS="2"), "tokio", 2, 2, "fixed"),
    (running(image="nginx:1.27"), "nginx", None, None, "host"),
    (running("nginx -g 'daemon off; worker_processes 2;'"), "nginx", 2, 2, "fixed"),
    (running(image="envoyproxy/envoy:v1.36", args="--concurrency 2"), "envoy", 2, 2, "fixed"),
    (running(image="redis:7"), "redis", 1, 1, "fixed"),
    (running(image="valkey/valkey", args="valkey-server --io-threads 4"), "valkey", 4, 4, "fixed"),
    (running(image="redis/redis-stack"), None, None, None, "unknown"),
    (running(image="edoburu/pgbouncer"), "pgbouncer", 1, 1, "fixed"),
    (running(image="haproxy:3"), "haproxy", None, None, "host"),
    (running("torchrun --nproc_per_node=4 t", OMP_NUM_THREADS="2"), "torchrun", None, 8, "fixed"),
    (running(LOKY_MAX_CPU_COUNT="3"), "joblib", None, 3, "fixed"),
]


@pytest.mark.parametrize(("container", "runtime", "usable", "busy", "sizing"), CASES)
def test_ceiling(container, runtime, usable, busy, sizing):
    ceiling = thread_ceiling(container)
    assert (ceiling.runtime, ceiling.usable_cpus) == (runtime, usable)
    assert (ceiling.busy_threads, ceiling.sizing) == (busy, sizing)
    assert thread_ceiling(without_secrets(container)) == ceiling


@pytest.mark.parametrize(
    ("container", "heap"),
    [
        (running("java -Xmx512m -Xmx2G -jar a.jar"), 2 * GIB),
        (running("java -Xmx1g -jar a.jar", JAVA_TOOL_OPTIONS="-Xmx4g"), GIB),
        (running("java -Xmx1g -jar a.jar", _JAVA_OPTIONS="-Xmx4g"), 4 * GIB),
        (running("java -jar a.jar", JAVA_OPTS="-Xmx4g"), None),
        (running("sh -c 'java $JAVA_OPTS -jar a.jar'", JAVA_OPTS="-Da=b -Xmx4g"), 4 * GIB),
        (running(ES_JAVA_OPTS="-Xms1g -Xmx3g"), 3 * GIB),
        (running("java -XX:MaxRAMPercentage=75 -jar a.jar"), None),
        (running(NODE_OPTIONS="--max-old-space-size=1536"), 1536 * MIB),
        (running("gunicorn app", NODE_OPTIONS="--max-old-space-size=1536"), None),
    ],
)
def test_heap(container, heap):
    assert (
        memory_settings(container).heap == memory_settings(without_secrets(container)).heap == heap
    )


def owner(*containers, platform="kubernetes", **annotations):
    stated = {f"tonnage/{key.replace('_', '-')}": value for key, value in annotations.items()}
    spec = PodSpec(containers)
    return Workload("Deployment", "a", "default", spec, annotations=stated, platform=platform)


def test_an_annotation_without_a_name_is_for_the_first_main_container():
    main, proxy = running(), Container("proxy")
    workload = owner(main, proxy, runtime="node")
    assert thread_ceiling(main, workload).usable_cpus == 1
    assert thread_ceiling(proxy, workload).usable_cpus is None


@pytest.mark.parametrize(("stated", "usable"), [("3", 3), ("unbounded", None), ("nan", 1)])
def test_a_stated_ceiling_beats_the_runtime(stated, usable):
    main = running("node a.js")
    assert thread_ceiling(main, owner(main, usable_cpus=stated)).usable_cpus == usable


def test_on_ecs_the_jvm_sizes_for_the_host():
    main = running("java -jar a.jar")
    assert thread_ceiling(main, owner(main, platform="ecs")).sizing == "host"


SECRET = "hunter2"
WORDS = st.sampled_from(
    [word for case in CASES for word in case[0].command + case[0].args]
    + [SECRET, f"--workers={SECRET}", f"-Xmx{SECRET}", f"-c{SECRET}", "$(A)", "-Xmx2g", "$A"]
    + ["-Xms1g", "-XX:MaxRAMPercentage=75.0", "--maxmemory=1gb", "2GiB"]
)
VALUES = st.lists(WORDS, max_size=3).map(" ".join) | st.sampled_from([LIMIT, Unresolved()])
NAMES = st.sampled_from(
    sorted({"A", "JAVA_OPTS", "GOMEMLIMIT", *(name for c in CASES for name in c[0].env)})
)


@given(
    st.lists(WORDS, max_size=4),
    st.lists(WORDS | VALUES.filter(lambda value: isinstance(value, str)), max_size=4),
    st.dictionaries(NAMES, VALUES, max_size=3),
    st.sampled_from(sorted({case[0].image for case in CASES})),
)
def test_removing_secrets_changes_no_answer(command, args, env, image):
    container = Container("main", image=image, command=tuple(command), args=tuple(args), env=env)
    cleaned = without_secrets(container)
    assert SECRET not in repr(cleaned)
    assert thread_ceiling(cleaned) == thread_ceiling(container)
    assert memory_settings(cleaned) == memory_settings(container)
