"""Changes values in YAML and JSON text, and leaves every other character as it is."""
