"""The flags and variables that bear on threads and heaps. Nothing else is ever read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tonnage.model.runtimes.commands import CPU_LIMIT, CPU_REQUEST, HIDDEN, HOST_CPUS

_COUNT = re.compile(r"-?[0-9]{1,4}|auto|max")
_SIZE = re.compile(r"[0-9]{1,13}[kKmMgGtT]?")
_PERCENT = re.compile(r"[0-9]{1,3}(\.[0-9]{1,6})?")
_REDIS_SIZE = re.compile(r"[0-9]{1,13}[kKmMgG]?[bB]?")
GO_SIZE = re.compile(r"[0-9]{1,13}([KMGT]iB|B)?")
_POOL = re.compile(r"prefork|processes|solo|threads|gevent|eventlet")
_STAND_INS = (CPU_LIMIT, CPU_REQUEST, HOST_CPUS)


class Flag(NamedTuple):
    """A command-line flag that bears on threads or heaps."""

    #: The spelling under which the value is kept.
    name: str
    #: What its value looks like. None where only its presence is kept.
    value: re.Pattern[str] | None
    #: Other spellings, each with the only program for which it has this meaning.
    aliases: tuple[tuple[str, str], ...] = ()


WORKERS = "--workers"
CONCURRENCY = "--concurrency"
INSTANCES = "--instances"
POOL = "--pool"
AUTOSCALE = "--autoscale"
CONFIG = "--config"
IO_THREADS = "--io-threads"
CPUSET_THREADS = "--cpuset-threads"
NGINX_WORKERS = "--worker_processes"
TORCH_PROCESSES = "--nproc-per-node"
JVM_PROCESSORS = "-XX:ActiveProcessorCount"
JVM_HEAP = "-XX:MaxHeapSize"
JVM_INITIAL_HEAP = "-XX:InitialHeapSize"
JVM_HEAP_PERCENT = "-XX:MaxRAMPercentage"
JVM_FLAGS = frozenset({JVM_PROCESSORS, JVM_HEAP, JVM_INITIAL_HEAP, JVM_HEAP_PERCENT})
NODE_HEAP = "--max-old-space-size"
REDIS_MEMORY = "--maxmemory"
GO_MEMORY = "GOMEMLIMIT"
MEMCACHED_MEMORY = "--memcached-megabytes"
#: Kept in place of a database's command, and of the file that Redis takes its settings from.
OWN_CACHE = "--own-cache"
#: Kept in place of a mounted configuration file, with the threads or processes that it sets.
MOUNTED_THREADS = "--mounted-threads"
#: Kept in place of a word which suggests that an interpreter runs on several CPUs.
PARALLEL = "--parallel"
#: Kept in place of Celery's `beat` and `flower`.
NOT_A_WORKER = "--not-a-worker"

_FLAGS = (
    Flag(WORKERS, _COUNT, (("gunicorn", "-w"), ("puma", "-w"))),
    Flag(CONCURRENCY, _COUNT, (("celery", "-c"),)),
    Flag(INSTANCES, _COUNT, (("pm2", "-i"),)),
    Flag(POOL, _POOL, (("celery", "-P"),)),
    Flag(AUTOSCALE, None),
    Flag(CONFIG, None, (("gunicorn", "-c"), ("puma", "-C"), ("nginx", "-c"))),
    Flag(IO_THREADS, _COUNT),
    Flag(CPUSET_THREADS, None),
    Flag(NGINX_WORKERS, _COUNT, (("nginx", "worker_processes"),)),
    Flag(TORCH_PROCESSES, _COUNT, (("torchrun", "--nproc_per_node"),)),
    Flag(JVM_PROCESSORS, _COUNT),
    Flag(JVM_HEAP, _SIZE),
    Flag(JVM_INITIAL_HEAP, _SIZE),
    Flag(JVM_HEAP_PERCENT, _PERCENT),
    Flag(NODE_HEAP, _SIZE),
    Flag(REDIS_MEMORY, _REDIS_SIZE),
    Flag(MEMCACHED_MEMORY, _SIZE, (("memcached", "-m"), ("memcached", "--memory-limit"))),
    Flag(OWN_CACHE, None),
    Flag(MOUNTED_THREADS, _COUNT),
    Flag(PARALLEL, None),
    Flag(NOT_A_WORKER, None, (("celery", "beat"), ("celery", "flower"))),
)
_BY_NAME = {flag.name: flag for flag in _FLAGS}
_BY_NAME |= {"-Xmx": _BY_NAME[JVM_HEAP], "-Xms": _BY_NAME[JVM_INITIAL_HEAP]}
_BY_NAME |= {"--max_old_space_size": _BY_NAME[NODE_HEAP]}
_BY_ALIAS = {alias: flag for flag in _FLAGS for alias in flag.aliases}
_ATTACHED_VALUE = re.compile(r"(-Xm[xs]|-[a-zA-Z])(.+)")

_PARALLEL_WORDS = {
    "node": re.compile(
        r"cluster|thread|parallel|concurrently|--.*(workers|processes)"
        # Bundlers, installers and test runners start workers of their own.
        r"|^(build|test)(:.*)?$|^(ci|install)$",
        re.I,
    ),
    "python": re.compile(
        r"train|torch|tensorflow|vllm|sglang|jax|dask|spark|\bray\b|mpi4py|multiproc|parallel"
        r"|pytest|hypercorn|granian|supervisor|--.*(workers|processes|jobs|threads)|^gil=0",
        re.I,
    ),
    "pm2": re.compile(r"ecosystem|\.config\.|\.(json|ya?ml)$"),
}

#: The images and commands of servers that fill a cache whose size is set in files of their own.
DATABASES = re.compile(
    r"postgres(ql)?(-repmgr)?|postgis|timescaledb(-ha)?|pgvector|spilo(-\d+)?|mysqld?|mysql-server"
    r"|mariadbd?|mariadb-galera|percona(-server.*|-xtradb-cluster)?|mongod?|mongodb"
    r"|clickhouse(-server)?|cockroach|scylla|influx(d|db)|varnishd?|memcached"
)

#: In the order in which they win.
NATIVE_POOL_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
COUNT_VARIABLES = frozenset(
    {
        *NATIVE_POOL_VARIABLES,
        "DOTNET_PROCESSOR_COUNT",
        "GOMAXPROCS",
        "LOKY_MAX_CPU_COUNT",
        "PYTHON_CPU_COUNT",
        "PYTHON_GIL",
        "RAYON_NUM_THREADS",
        "TOKIO_WORKER_THREADS",
        "UVICORN_WORKERS",
        "UV_THREADPOOL_SIZE",
        "WEB_CONCURRENCY",
    }
)

#: Variables that start-up scripts pass to `java`, which does not read them itself.
JVM_SCRIPT_VARIABLES = (
    "JAVA_OPTS",
    "JVM_OPTS",
    "CATALINA_OPTS",
    "ES_JAVA_OPTS",
    "KAFKA_HEAP_OPTS",
    "OPENSEARCH_JAVA_OPTS",
    "LS_JAVA_OPTS",
)
#: The variables that hold flags for each program, the weakest first.
FLAG_VARIABLES = {
    "java": ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", *JVM_SCRIPT_VARIABLES, "_JAVA_OPTIONS"),
    "node": ("NODE_OPTIONS",),
    "pm2": ("NODE_OPTIONS",),
    "gunicorn": ("GUNICORN_CMD_ARGS",),
}

NGINX_AUTOTUNE = "NGINX_ENTRYPOINT_WORKER_PROCESSES_AUTOTUNE"
#: Variables whose presence shows the runtime. Only counts and sizes are kept of them.
RUNTIME_VARIABLES = {
    **dict.fromkeys(["GOMAXPROCS", GO_MEMORY, "GOGC"], "go"),
    **dict.fromkeys(FLAG_VARIABLES["java"], "java"),
    **dict.fromkeys(["DOTNET_PROCESSOR_COUNT", "ASPNETCORE_URLS"], "dotnet"),
    "GUNICORN_CMD_ARGS": "gunicorn",
    "UVICORN_WORKERS": "uvicorn",
    "TOKIO_WORKER_THREADS": "tokio",
    "RAYON_NUM_THREADS": "rayon",
    "LOKY_MAX_CPU_COUNT": "joblib",
    NGINX_AUTOTUNE: "nginx",
    **dict.fromkeys(NATIVE_POOL_VARIABLES, "openmp"),
}


def read_flags(program: str, words: Sequence[str]) -> dict[str, str]:
    """The known flags among `words`. As for the programs themselves, the last one wins."""
    if program == "nginx":
        words = [part for word in words for part in word.replace(";", " ").split()]
    flags = {}
    for position, word in enumerate(words):
        flag, value = _flag(program, word)
        if flag is not None and flag.value is not None:
            following = words[position + 1] if position + 1 < len(words) else ""
            flags[flag.name] = _checked(value or following, flag.value)
        elif flag is not None:
            flags[flag.name] = ""
        elif program in _PARALLEL_WORDS and _PARALLEL_WORDS[program].search(word):
            flags[PARALLEL] = ""
    return flags


def checked_count(word: str) -> str:
    return _checked(word.strip(), _COUNT)


def _checked(word: str, shape: re.Pattern[str]) -> str:
    return word if word in _STAND_INS or shape.fullmatch(word) else HIDDEN


def _flag(program: str, word: str) -> tuple[Flag | None, str]:
    name, _, value = word.partition("=")
    flag = _BY_NAME.get(name) or _BY_ALIAS.get((program, name))
    if flag is None and (attached := _ATTACHED_VALUE.fullmatch(word)):
        name, value = attached.groups()
        flag = _BY_NAME.get(name) or _BY_ALIAS.get((program, name))
    return flag, value
