"""Generated stacks of Compose files, as tonnage reads them and as `docker compose config` does."""

import itertools
import sys
import tempfile
from pathlib import Path

from tests.support.compose_stacks import Stack
from tests.support.programs import find_program

STACKS = 200


def main() -> int:
    if find_program("docker-compose") is None:
        print("skipped: docker-compose is not installed; .ci/install-programs installs it")
        return 0
    compared = equal = services = refused = refused_too = 0
    for seed in itertools.count():
        if compared == STACKS:
            break
        with tempfile.TemporaryDirectory() as folder:
            stack = Stack(Path(folder), seed)
            theirs, ours = stack.by_compose(), stack.by_tonnage()
        if theirs is None:
            refused, refused_too = refused + 1, refused_too + (ours is None)
            continue
        compared, services = compared + 1, services + len(theirs)
        equal += ours == theirs
        if ours != theirs:
            print(f"seed {seed} differs")
    print(f"{equal} of {compared} stacks are equal, with {services} running services")
    print(f"Compose refused {refused} more, of which tonnage refused {refused_too}")
    return int(equal < compared)


if __name__ == "__main__":
    sys.exit(main())
