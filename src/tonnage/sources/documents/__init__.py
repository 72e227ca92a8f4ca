"""JSON, YAML and TOML: from bytes to text, from text to documents that can cite their lines."""
