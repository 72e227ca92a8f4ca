"""Finds the program that a container runs, behind shells and wrappers."""

import functools
import re
import shlex
from collections.abc import Mapping, Sequence

from tonnage.model.container import Unresolved

Environment = dict[str, str | Unresolved]

#: Stands for a program that is not listed here, and for a script that is too involved to follow.
OTHER = "other-program"
#: Stands for a script that only loops over the shell's own commands.
SHELL_LOOP = "shell-loop"
#: Words that stand for values which are known only when the container starts.
HIDDEN, HOST_CPUS = "$(unknown)", "$(nproc)"
CPU_LIMIT, CPU_REQUEST = "$(limits.cpu)", "$(requests.cpu)"

_SAME_NAME = (
    "node pm2 python gunicorn uvicorn celery torchrun ruby jruby puma sidekiq php-fpm go java "
    "dotnet nginx envoy redis valkey pgbouncer haproxy"
)
_PROGRAMS = {name: name for name in _SAME_NAME.split()} | {
    **dict.fromkeys(["nodejs", "npm", "yarn", "pnpm", "ts-node", "tsx", "n8n"], "node"),
    **dict.fromkeys(["pm2-runtime", "pm2-docker"], "pm2"),
    "redis-server": "redis",
    "valkey-server": "valkey",
    "catalina.sh": "java",
    "rails": "puma",
    SHELL_LOOP: SHELL_LOOP,
}
_VERSIONED = re.compile(r"(python|php-fpm|ruby)[0-9.]+")

#: Names that show the runtime only as official images: `calico/node` is not Node.js.
_LANGUAGE_IMAGES = {
    **dict.fromkeys(["node", "nodejs"], "node"),
    **dict.fromkeys(["openjdk", "eclipse-temurin", "amazoncorretto", "java"], "java"),
    **dict.fromkeys(["tomcat", "jetty", "cassandra"], "java"),
    **{name: name for name in ("python", "ruby", "jruby")},
    "golang": "go",
}
_OFFICIAL_OWNERS = ("", "library", "bitnami", "distroless", "chainguard")
_JVM_SERVERS = (
    "elasticsearch opensearch logstash solr kafka cp-kafka zookeeper cp-zookeeper keycloak jenkins "
    "sonarqube nexus3 neo4j trino flink"
)
_SERVER_IMAGES = {
    **dict.fromkeys(_JVM_SERVERS.split(), "java"),
    **{name: name for name in ("redis", "valkey", "pgbouncer", "nginx", "envoy", "haproxy")},
    "nginx-unprivileged": "nginx",
    "php-fpm": "php-fpm",
    "n8n": "node",
}
#: First arguments that an image's own entry point passes to its program.
_ENTRY_POINT_ARGUMENT = re.compile(r"-.*|.*\.([cm]?js|py|jar|conf|cfg|ini)|worker|webhook|start")

#: How many words each wrapper takes before the command that it runs.
_WRAPPERS = {
    **dict.fromkeys(["--", "exec", "env", "tini", "dumb-init", "nohup", "npx", "ddtrace-run"], 1),
    **dict.fromkeys(["docker-entrypoint.sh", "opentelemetry-instrument"], 1),
    **dict.fromkeys(["gosu", "su-exec", "bundle", "poetry", "uv", "pipenv", "newrelic-admin"], 2),
}
_SHELLS = ("sh", "bash", "ash", "dash")
_SHELL_SCRIPT_FLAG = re.compile(r"-[a-z]*c[a-z]*")
_SHELL_KEYWORDS = frozenset(["if", "for", "while", "until", "case", "trap", "function"])
_LOOP_WORDS = frozenset(["while", "until", "for", "do", "done", "if", "then", "else", "fi", "!"])
_BUILT_INS = frozenset([":", "true", "false", "echo", "printf", "test", "[", "[[", "let", "set"])
_OTHER_PROGRAM = re.compile(r"\$\((?!\()|`")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KUBERNETES_VARIABLE = re.compile(r"\$\((\w+)\)")
_SHELL_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}]*))?\})")
_SUBSTITUTION = re.compile(r"\$\(\([^\n]*?\)\)(?!\))|\$\([^()]*\)|`[^`]*`")
_MAX_SCRIPT_LENGTH = 10_000
_MAX_WRAPPERS = 32


def find_program(
    words: Sequence[str], env: Environment, has_hidden_env: bool
) -> tuple[str, list[str]]:
    """The program and its arguments. Variables that the command sets are added to `env`."""
    rest = [expand_references(word, env) for word in words]
    for _ in range(_MAX_WRAPPERS):
        if not rest:
            break
        name = _base_name(rest[0])
        if assignment := _ASSIGNMENT.fullmatch(rest[0]):
            env[assignment[1]] = assignment[2]
            rest = rest[1:]
        elif name in _WRAPPERS:
            rest = rest[_WRAPPERS[name] :]
        elif name in _SHELLS and (script := _script(rest)) is not None:
            rest = _last_command(script, env, has_hidden_env)
        elif name in ("python", "node", "ruby") and (start := _hosted_program(rest)):
            rest = rest[start:]
        else:
            return _PROGRAMS.get(name, OTHER), rest[1:] if name in _PROGRAMS else rest
    return OTHER, []


def goes_to_entry_point(args: Sequence[str]) -> bool:
    """Whether `args` are for the image's own program, and do not replace it."""
    return not args or _ENTRY_POINT_ARGUMENT.fullmatch(args[0]) is not None


def image_name(image: str) -> str:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]


@functools.lru_cache(maxsize=4096)
def image_program(image: str) -> str | None:
    *folders, last = image.partition("@")[0].split("/")
    name, _, tag = last.partition(":")
    owner = folders[-1] if folders and "." not in folders[-1] else ""
    if owner == "dotnet":
        return "dotnet"
    if name == "php" and "fpm" in tag:
        return "php-fpm"
    if owner == "distroless":
        name = name.partition("-")[0].rstrip("0123456789")
    if owner in _OFFICIAL_OWNERS and name in _LANGUAGE_IMAGES:
        return _LANGUAGE_IMAGES[name]
    return _SERVER_IMAGES.get(name)


def expand_references(word: str, env: Mapping[str, str | Unresolved]) -> str:
    """Fill in `$(NAME)`, as Kubernetes does."""
    if "$(" not in word:
        return word
    return _KUBERNETES_VARIABLE.sub(lambda m: as_word(env[m[1]]) if m[1] in env else m[0], word)


def as_word(value: str | Unresolved) -> str:
    if isinstance(value, str):
        return value[:_MAX_SCRIPT_LENGTH]
    copied = f"$({value.resource_field})"
    return copied if copied in (CPU_LIMIT, CPU_REQUEST) else HIDDEN


def _base_name(word: str) -> str:
    name = word.rpartition("/")[2]
    versioned = _VERSIONED.fullmatch(name)
    return versioned[1] if versioned else name


def _hosted_program(words: Sequence[str]) -> int | None:
    """The position of `gunicorn` in `python -m gunicorn`, or of `pm2` in `node /bin/pm2`."""
    for position, word in enumerate(words[1:], 1):
        if not word.startswith("-"):
            hosted = _PROGRAMS.get(_base_name(word))
            return position if hosted not in (None, _base_name(words[0])) else None
    return None


def _script(words: Sequence[str]) -> str | None:
    for position, word in enumerate(words[1:-1], 1):
        if _SHELL_SCRIPT_FLAG.fullmatch(word):
            return next((each for each in words[position + 1 :] if each != "--"), None)
    return None


def _last_command(script: str, env: Environment, has_hidden_env: bool) -> list[str]:
    """What a script ends up running. Nothing, if it may run several things at once."""
    commands = _simple_commands(script) if len(script) <= _MAX_SCRIPT_LENGTH else []
    if not commands:
        return []
    if _is_busy_loop(commands) and not _OTHER_PROGRAM.search(script):
        return [SHELL_LOOP]
    *setup, last = commands
    if last[0] != "exec" and any(command[0] in _SHELL_KEYWORDS for command in commands):
        return []
    for command in setup:
        if command[0] == "export" or len(command) == 1:
            for assignment in filter(None, map(_ASSIGNMENT.fullmatch, command)):
                env[assignment[1]] = _expand(assignment[2], env, has_hidden_env)
    words = []
    for word in last:
        expanded = _expand(word, env, has_hidden_env)
        words += expanded.split() if word.startswith("$") else [expanded]
    return words


def _is_busy_loop(commands: list[list[str]]) -> bool:
    """A loop that sleeps is not one: it keeps a container alive for whatever is run in it."""
    for command in commands:
        words = [w for w in command if w not in _LOOP_WORDS and not _ASSIGNMENT.fullmatch(w)]
        if words and words[0] not in _BUILT_INS and command[0] != "for":
            return False
    return any(command[0] in ("while", "until", "for") for command in commands)


def _simple_commands(script: str) -> list[list[str]]:
    script = re.sub(r"(?m)^\s*#.*$", "", script.replace("\\\n", " "))
    script = _SUBSTITUTION.sub(_stand_in, script).replace("2>&1", "")
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    lexer.commenters = ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word in ("&", "|"):
                return []
            if word in (";", "&&", "||"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [command for command in commands if command]


def _stand_in(substitution: re.Match[str]) -> str:
    if substitution[0] in (CPU_LIMIT, CPU_REQUEST):
        return substitution[0]
    return HOST_CPUS if "nproc" in substitution[0] else HIDDEN


def _expand(word: str, env: Environment, has_hidden_env: bool) -> str:
    def value(reference: re.Match[str]) -> str:
        name, default = reference[1] or reference[2], reference[3]
        if name in env:
            return as_word(env[name])
        return HIDDEN if default is None or has_hidden_env else default

    return _SHELL_VARIABLE.sub(value, word)[:_MAX_SCRIPT_LENGTH]
