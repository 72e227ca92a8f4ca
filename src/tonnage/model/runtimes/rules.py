"""One rule for each runtime, from its flags and variables to its thread ceiling.

Node.js, CPython, Ruby and PHP run one thread at a time in each process. The rest, from Go on, run
native threads.
"""

import re
from dataclasses import replace

from tonnage.model.resources import gpu_count
from tonnage.model.runtimes import settings
from tonnage.model.runtimes.ceiling import Ceiling, RuntimeProcess
from tonnage.model.runtimes.settings import CONCURRENCY, CONFIG, INSTANCES, PARALLEL, WORKERS

_NUMERIC_IMAGE = re.compile(r"torch|tensorflow|cuda|rocm|vllm|jax|rayproject|jupyter|conda|spark")
_STOCK_PHP_CHILDREN = 5


_GO_IMAGE_VERSION = re.compile(r"(?:^|/)golang:1\.([0-9]{1,3})")
_FIRST_GO_THAT_SEES_QUOTA = 25


def node(process: RuntimeProcess) -> Ceiling:
    if workers := process.configured(WORKERS, "WEB_CONCURRENCY"):
        return replace(workers, confidence="medium") if workers.usable_cpus else workers
    if process.launch.flags.keys() & {PARALLEL, INSTANCES}:
        return process.unknown("the command suggests Node.js cluster mode or worker threads")
    if pool := process.configured("UV_THREADPOOL_SIZE"):
        if pool.usable_cpus is None:
            return process.unknown("UV_THREADPOOL_SIZE adds native threads to Node.js")
        evidence = f"one JavaScript thread, and native work on {pool.evidence}"
        return replace(process.fixed(1, "medium", evidence), usable_cpus=1 + pool.usable_cpus)
    return process.fixed(1, "medium", "one Node.js process runs JavaScript on one thread")


def pm2(process: RuntimeProcess) -> Ceiling:
    instances = process.setting(INSTANCES) or ""
    if instances == "0" or instances.startswith("-"):
        return process.follows_host(f"pm2 -i {instances} counts the host's CPUs", INSTANCES)
    if configured := process.configured(INSTANCES):
        return configured
    if PARALLEL in process.launch.flags:
        return process.unknown("pm2 takes its instances from a file")
    return process.fixed(1, "medium", "pm2 starts one instance by default", INSTANCES)


def python(process: RuntimeProcess) -> Ceiling:
    if process.launch.flags.keys() & {PARALLEL, WORKERS, CONCURRENCY}:
        return process.unknown("the command suggests several processes or native threads")
    if pool := process.configured("LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT", caps=False):
        return pool
    one = process.fixed(1, "medium", "one CPython process runs one thread at a time")
    return _with_native_threads(process, one)


def gunicorn(process: RuntimeProcess) -> Ceiling:
    if WORKERS not in process.launch.flags and CONFIG in process.launch.flags:
        return process.unknown("gunicorn's config file may set its workers")
    workers = process.configured(WORKERS, "WEB_CONCURRENCY") or _one_worker(process)
    return _with_native_threads(process, workers)


def uvicorn(process: RuntimeProcess) -> Ceiling:
    workers = process.configured(WORKERS, "UVICORN_WORKERS", "WEB_CONCURRENCY")
    return _with_native_threads(process, workers or _one_worker(process))


def celery(process: RuntimeProcess) -> Ceiling:
    pool = process.setting(settings.POOL) or "prefork"
    if pool in ("solo", "threads", "gevent", "eventlet"):
        workers = process.fixed(1, "high", f"Celery's {pool} pool is one process")
    elif pool not in ("prefork", "processes") or settings.AUTOSCALE in process.launch.flags:
        return process.unknown("Celery's pool is known only when it runs")
    elif process.setting(CONCURRENCY) == "auto":
        return process.follows_quota("Celery", CONCURRENCY)
    elif configured := process.configured(CONCURRENCY):
        workers = configured
    elif settings.NOT_A_WORKER in process.launch.flags:
        return process.fixed(1, "medium", "Celery's beat and flower are one process")
    else:
        return process.follows_host("Celery forks one worker for each host CPU", CONCURRENCY)
    return _with_native_threads(process, workers)


def ruby(process: RuntimeProcess) -> Ceiling:
    if "jruby" in process.container.image:
        return process.follows_quota("JRuby", settings.JVM_PROCESSORS)
    return process.fixed(1, "medium", "one Ruby process runs one thread at a time")


def puma(process: RuntimeProcess) -> Ceiling:
    value = process.setting(WORKERS) or process.setting("WEB_CONCURRENCY")
    if "jruby" in process.container.image:
        return ruby(process)
    if value == "auto":
        return process.follows_quota("Puma", "WEB_CONCURRENCY")
    if value == "0":
        return process.fixed(1, "high", "Puma with 0 workers is one process", "WEB_CONCURRENCY")
    workers = process.configured(WORKERS, "WEB_CONCURRENCY")
    return workers or process.unknown("config/puma.rb may set Puma's workers")


def php_fpm(process: RuntimeProcess) -> Ceiling:
    if mounted := _from_mounted_file(process, "pm.max_children"):
        return replace(mounted, busy_threads=None)
    if not process.container.image.rpartition("/")[2].startswith("php:"):
        return process.unknown("PHP-FPM takes pm.max_children from a file")
    evidence = f"the stock PHP-FPM image has pm.max_children = {_STOCK_PHP_CHILDREN}"
    stock = process.fixed(_STOCK_PHP_CHILDREN, "medium", evidence, "pm.max_children")
    # Children are started on demand, and mostly wait.
    return replace(stock, busy_threads=None)


def shell_loop(process: RuntimeProcess) -> Ceiling:
    return process.fixed(1, "high", "a shell runs its loop on one thread")


def _from_mounted_file(process: RuntimeProcess, knob: str) -> Ceiling | None:
    count = process.setting(settings.MOUNTED_THREADS)
    if count is None:
        return None
    if count == "auto":
        return process.follows_host(f"its mounted configuration leaves {knob} to the host", knob)
    if not count.isdecimal() or int(count) == 0:
        return process.unknown(f"a mounted file may set {knob}")
    return process.fixed(int(count), "high", f"its mounted configuration has {knob} {count}", knob)


def _one_worker(process: RuntimeProcess) -> Ceiling:
    if process.container.has_hidden_env:
        return process.unknown("WEB_CONCURRENCY may be among variables that are not shown")
    return process.fixed(1, "medium", f"{process.runtime} starts one worker by default", WORKERS)


def _with_native_threads(process: RuntimeProcess, workers: Ceiling) -> Ceiling:
    """Pools multiply: each Python process has its own BLAS or OpenMP threads."""
    count, container = workers.busy_threads, process.container
    if count is None or workers.sizing != "fixed":
        return workers
    if process.setting("PYTHON_GIL") == "0":
        return process.unknown("PYTHON_GIL=0 lets Python's threads run at once")
    pool = process.configured(*settings.NATIVE_POOL_VARIABLES)
    numeric = _NUMERIC_IMAGE.search(container.image) or gpu_count(container.requests)
    if pool is None:
        if numeric:
            return process.unknown("numeric libraries run native threads beside Python's")
        return workers
    if pool.usable_cpus is None:
        return pool
    threads = count * int(pool.usable_cpus)
    if threads > count:
        evidence = pool.evidence if count == 1 else f"{workers.evidence}, each with {pool.evidence}"
        workers = process.fixed(threads, "medium", evidence, pool.knob)
    # Data loaders add processes that no setting shows.
    return replace(workers, usable_cpus=None) if numeric else workers


def go(process: RuntimeProcess) -> Ceiling:
    if configured := process.configured("GOMAXPROCS"):
        return configured
    version = _GO_IMAGE_VERSION.search(process.container.image)
    if process.runtime == "go-1.25" or (version and int(version[1]) >= _FIRST_GO_THAT_SEES_QUOTA):
        return process.follows_quota("Go from 1.25", "GOMAXPROCS")
    if process.container.has_hidden_env:
        return process.unknown("GOMAXPROCS may be among variables that are not shown")
    return process.follows_host("Go before 1.25 runs a thread for each host CPU", "GOMAXPROCS")


def jvm(process: RuntimeProcess) -> Ceiling:
    pools = process.configured(settings.JVM_PROCESSORS, caps=False)
    return pools or process.follows_quota("the JVM", settings.JVM_PROCESSORS)


def dotnet(process: RuntimeProcess) -> Ceiling:
    pools = process.configured("DOTNET_PROCESSOR_COUNT", caps=False)
    return pools or process.follows_quota(".NET", "DOTNET_PROCESSOR_COUNT")


def rust(process: RuntimeProcess) -> Ceiling:
    own, other = "TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"
    if process.runtime == "rayon":
        own, other = other, own
    pool = process.configured(own, caps=process.setting(other) is None)
    if pool is None:
        return process.follows_quota(process.runtime, own)
    # A program can run threads of its own beside the pool.
    return replace(pool, confidence="medium") if pool.usable_cpus else pool


def nginx(process: RuntimeProcess) -> Ceiling:
    if configured := process.configured(settings.NGINX_WORKERS):
        return replace(configured, knob="worker_processes")
    if CONFIG in process.launch.flags:
        return process.unknown("nginx takes worker_processes from the file after -c")
    if mounted := _from_mounted_file(process, "worker_processes"):
        return mounted
    if settings.NGINX_AUTOTUNE in process.launch.variables:
        return process.follows_quota("nginx's entry point", "worker_processes")
    evidence = "the nginx image's 'worker_processes auto' counts the host's CPUs"
    return process.follows_host(evidence, "worker_processes")


def envoy(process: RuntimeProcess) -> Ceiling:
    if configured := process.configured(settings.CONCURRENCY):
        return configured
    if settings.CPUSET_THREADS in process.launch.flags:
        return process.unknown("--cpuset-threads follows the CPU limit only from Envoy 1.37")
    return process.follows_host("Envoy runs a worker for each host CPU", settings.CONCURRENCY)


def redis(process: RuntimeProcess) -> Ceiling:
    evidence = f"{process.runtime.title()} runs commands on one thread"
    one = process.fixed(1, "medium", evidence, settings.IO_THREADS)
    return process.configured(settings.IO_THREADS) or one


def pgbouncer(process: RuntimeProcess) -> Ceiling:
    return process.fixed(1, "high", "PgBouncer has one thread")


def haproxy(process: RuntimeProcess) -> Ceiling:
    evidence = "without nbthread, HAProxy runs a thread per host CPU"
    return _from_mounted_file(process, "nbthread") or process.follows_host(evidence, "nbthread")


def openmp(process: RuntimeProcess) -> Ceiling:
    pool = process.configured(*settings.NATIVE_POOL_VARIABLES, caps=False)
    evidence = "OpenMP and BLAS pools run a thread for each host CPU"
    return pool or process.follows_host(evidence, "OMP_NUM_THREADS")


def torchrun(process: RuntimeProcess) -> Ceiling:
    ranks = process.configured(settings.TORCH_PROCESSES, caps=False)
    pool = process.configured("OMP_NUM_THREADS", caps=False)
    if ranks is None or ranks.busy_threads is None:
        return process.unknown("the number of torchrun's processes is not shown")
    if pool is None or pool.busy_threads is None:
        return ranks
    threads = ranks.busy_threads * pool.busy_threads
    return replace(pool, busy_threads=threads, evidence=f"{ranks.evidence} x {pool.evidence}")


def joblib(process: RuntimeProcess) -> Ceiling:
    pool = process.configured("LOKY_MAX_CPU_COUNT", caps=False)
    return pool or process.follows_quota("joblib", "LOKY_MAX_CPU_COUNT")
