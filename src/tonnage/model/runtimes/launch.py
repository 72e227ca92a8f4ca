"""A container's command and environment, reduced to what bears on threads and heaps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.container import Container, Unresolved
from tonnage.model.runtimes import commands, settings
from tonnage.model.runtimes.commands import CPU_LIMIT, CPU_REQUEST, HIDDEN, OTHER, Environment
from tonnage.model.runtimes.config_files import mounted_threads


class Launch(NamedTuple):
    """The program that a container starts, with its thread and heap settings.

    Every value is a short number, a listed word or a stand-in, so none can be a secret.
    """

    program: str
    #: False where the program is only implied by the image.
    named_in_command: bool
    flags: Mapping[str, str]
    variables: Mapping[str, str]


def launch_of(container: Container) -> Launch:
    env = dict(container.env)
    words = container.command + container.args
    program, arguments = commands.find_program(words, env, container.has_hidden_env)
    implied = not container.command and commands.goes_to_entry_point(container.args)
    named = bool(words) and not (implied and program == OTHER)
    if not named:
        program = commands.image_program(container.image) or OTHER
    # A bare `java` ignores JAVA_OPTS, unless the command has expanded it.
    bare_java = named and program == "java" and not any("catalina.sh" in word for word in words)
    flags = _flags_from_variables(program, env, bare_java) | settings.read_flags(program, arguments)
    if program == "java" and "_JAVA_OPTIONS" in env:
        flags |= settings.read_flags(program, _words(env["_JAVA_OPTIONS"], env))
    if program in (OTHER, "redis", "valkey"):
        flags |= _cache_flags(program, container.image, arguments)
    if (threads := mounted_threads(program, container.config_mounts)) is not None:
        flags[settings.MOUNTED_THREADS] = settings.checked_count(threads)
    return Launch(program, named, flags, _variables(env))


def _cache_flags(program: str, image: str, words: Sequence[str]) -> dict[str, str]:
    if program != OTHER:
        return {settings.OWN_CACHE: ""} if any(word.endswith(".conf") for word in words) else {}
    names = [commands.image_name(image), *(word.rpartition("/")[2] for word in words[:1])]
    if not any(map(settings.DATABASES.fullmatch, names)):
        return {}
    stated = settings.read_flags("memcached", words) if "memcached" in names else {}
    size = stated.get(settings.MEMCACHED_MEMORY)
    return {settings.OWN_CACHE: ""} | ({settings.MEMCACHED_MEMORY: size} if size else {})


def without_secrets(container: Container) -> Container:
    """The container with a command and environment that give only the same ceiling and heap."""
    launch = launch_of(container)
    return replace(
        container,
        command=(launch.program,) if launch.named_in_command else (),
        args=tuple(f"{name}={value}" if value else name for name, value in launch.flags.items()),
        config_mounts={},
        env={name: _env_value(value) for name, value in launch.variables.items()},
    )


def _flags_from_variables(program: str, env: Environment, bare_java: bool) -> dict[str, str]:
    flags: dict[str, str] = {}
    for reader, names in settings.FLAG_VARIABLES.items():
        if program not in (reader, OTHER):
            continue
        for name in names:
            if name in env and not (bare_java and name in settings.JVM_SCRIPT_VARIABLES):
                words = _words(env[name], env)
                if reader == "gunicorn" and HIDDEN in words:
                    flags[settings.WORKERS] = HIDDEN
                if reader in ("node", "pm2") and HIDDEN in words:
                    flags[settings.NODE_HEAP] = HIDDEN
                flags |= settings.read_flags(reader, words)
    return flags


def _words(value: str | Unresolved, env: Environment) -> list[str]:
    return commands.expand_references(commands.as_word(value), env).split()


def _variables(env: Environment) -> dict[str, str]:
    variables = {}
    for name, value in env.items():
        if name in settings.COUNT_VARIABLES and value != "":
            word = commands.expand_references(commands.as_word(value), env)
            variables[name] = settings.checked_count(word)
        elif name == settings.GO_MEMORY and settings.GO_SIZE.fullmatch(commands.as_word(value)):
            variables[name] = commands.as_word(value)
        elif name == settings.GO_MEMORY and _is_from_elsewhere(value):
            variables[name] = HIDDEN
        elif name in settings.RUNTIME_VARIABLES:
            variables[name] = ""
    return variables


def _is_from_elsewhere(value: str | Unresolved) -> bool:
    """A value that is copied from the container's own limit follows that limit."""
    return isinstance(value, Unresolved) and value.resource_field is None


def _env_value(word: str) -> str | Unresolved:
    if word in (CPU_LIMIT, CPU_REQUEST):
        return Unresolved(word[2:-1])
    return Unresolved() if word == HIDDEN else word
