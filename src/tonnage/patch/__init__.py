"""Turns recommendations into edits to the user's files, or into commands where there is none."""
