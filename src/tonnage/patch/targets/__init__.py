"""The places where a resize can be made. `planner` chooses by where the values came from."""

from typing import Protocol

from tonnage.patch.resize import Resize


class PatchTarget(Protocol):
    """A place where sizes are kept: the user's files, a chart's output, or the cluster itself."""

    def add(self, resize: Resize) -> None:
        """Take the resize whole, or raise `CannotEditError` to leave it to a person.

        `NoSourceError` passes it on to the next target.
        """
