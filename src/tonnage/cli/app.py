"""The `tonnage` command: its subcommands, and how errors become exit codes."""

import errno
import gc
import io
import os
import sys
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NoReturn, TextIO

from tonnage import progress
from tonnage.cli import interrupts
from tonnage.cli.output import StderrDisplay, invoked_as
from tonnage.errors import TonnageError
from tonnage.report.escaping import printable

if TYPE_CHECKING:
    from cyclopts import App

BAD_INPUT = 2
_PIPE_CLOSED = 141
_OBJECTS_PER_COLLECTION = 50_000
_PLACE_PODS = ("place", "plan", "replay", "review")

#: What `--help` lists, in order. Each command is `run` in the module of its name.
COMMANDS = {
    "plan": "What should I change, how many nodes does that free, and at what risk?",
    "demo": "Show me: a plan for a generated sample cluster, offline.",
    "replay": "What does this cluster cost hour by hour? What if traffic doubles?",
    "review": "What would this pull request do to the cluster and the bill?",
    "verify": "Was the plan applied, what did it save, and did anything suffer?",
    "audit": "Which requests are invalid, unusable or misleading?",
    "probe": "How many CPUs can this process really use?",
    "recommend": "What should each container request, and how many replicas?",
    "backtest": "Had I followed these recommendations, what would have happened?",
    "place": "Why is this pod pending? What if I add this, or lose that zone?",
    "pack": "How much fits on these GPU nodes, under which order and policy?",
    "simulate": "How long do jobs wait under this queue order, layout or priority?",
    "profile": "Who holds the cluster, who uses it, and how skewed is that?",
    "snapshot": "Save what tonnage needs from a cluster to one file, with no secrets.",
}


def build_app(loaded: Collection[str] = tuple(COMMANDS)) -> "App":
    """Commands that are not `loaded` are listed without being imported."""
    # Imported here, where Ctrl-C is already handled: it is half of the start-up time.
    from cyclopts import App, Parameter

    app = App(
        name="tonnage",
        help="What each container should request, how many machines that takes, and at what risk.",
        help_epilogue="Start with: tonnage demo. Every command takes --verbose, to print all that "
        "does not fit one screen, and --debug, to see tracebacks.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        version=_version,
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        module = f"tonnage.cli.commands.{name}"
        if name in loaded:
            app.command(import_module(module).run, name=name, sort_key=position)
        else:
            app.command(f"{module}:run", name=name, help=summary, sort_key=position)
    app.command(_print_completion, name="--completion")
    return app


def _version() -> str:
    from importlib import metadata

    return metadata.version("tonnage")


def _print_completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the completion script for bash, zsh or fish."""
    print(build_app().generate_completion(shell=shell))
    if shell == "bash":
        # File names wherever nothing else is offered, as after --usage.
        print("complete -o default -F _tonnage tonnage")


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit code."""
    tokens = list(arguments)
    debug, verbose = _take(tokens, "--debug"), _take(tokens, "--verbose")
    try:
        with progress.shown_on(StderrDisplay()), invoked_as(tokens, verbose=verbose):
            status = _dispatch(tokens)
        sys.stdout.flush()
    except BrokenPipeError:
        return _PIPE_CLOSED
    except SystemExit as stop:
        # Rich, which prints the help, answers a closed pipe by exiting.
        if isinstance(stop.__context__, BrokenPipeError):
            return _PIPE_CLOSED
        raise
    except KeyboardInterrupt:
        return interrupts.EXIT_STATUS
    except Exception as error:
        if interrupts.caused(error):
            return interrupts.EXIT_STATUS
        if debug:
            raise
        with suppress(OSError):
            print(f"tonnage: {printable(_describe(error))}", file=sys.stderr)
        return BAD_INPUT
    return status if isinstance(status, int) else 0


def _take(tokens: list[str], flag: str) -> bool:
    """Removes a flag that every command takes, and says whether it was there."""
    end = tokens.index("--") if "--" in tokens else len(tokens)
    found = flag in tokens[:end]
    tokens[:end] = [each for each in tokens[:end] if each != flag]
    return found


def _dispatch(tokens: list[str]) -> object:
    from tonnage.cli.flags.outputs import claim_declared_outputs

    app = build_app(tokens[:1])
    command, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
    if not command.__module__.startswith("tonnage."):
        return command(*bound.args, **bound.kwargs)  # the help or the version
    bound.apply_defaults()
    with claim_declared_outputs(command, bound.arguments), _head_start(tokens[0]):
        return command(*bound.args, **bound.kwargs)


def _head_start(command: str) -> AbstractContextManager[None]:
    if command not in _PLACE_PODS:
        return nullcontext()
    from tonnage.scheduling.head_start import compiling_ahead

    return compiling_ahead()


def _describe(error: Exception) -> str:
    from cyclopts import CycloptsError

    if isinstance(error, TonnageError | CycloptsError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; try a smaller input"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.filename or 'the output'} cannot be written: {error.strerror}"
    return f"internal error ({type(error).__name__}: {error}); --debug shows where"


def _flush_or_discard(stream: TextIO) -> None:
    """Python would otherwise try a closed pipe or a full disk again as it exits, and complain."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> NoReturn:
    interrupts.watch()
    # Imports make many objects and almost no garbage.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names from the input can be in any script, whatever the locale is.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = run(sys.argv[1:])
    interrupts.ignore()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _flush_or_discard(stream)
    if status == interrupts.EXIT_STATUS or interrupts.was_terminated():
        interrupts.exit_now()
    gc.freeze()  # spares the collection of every object on the way out
    sys.exit(status)
