"""Pins what has been added to the interface, and writes docs/reference/flags.md again.

    python -m tests.compatibility.refresh

It never drops a pin: breaking the interface takes deleting the line by hand. An attribute
that the manual starts to show is added by hand too.
"""

from tests.compatibility import interface
from tests.docs import flag_page

if __name__ == "__main__":
    facts = sorted(interface.pinned() | interface.current())
    interface.PINS.write_text("\n".join(facts) + "\n")
    flag_page.PAGE.write_text(flag_page.render())
