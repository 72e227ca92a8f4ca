"""One module for each command: its flags, and the call to the function of the same name."""
