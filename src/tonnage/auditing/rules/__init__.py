"""The audit's rules, each a function from a `Subject` to its `Violation`s."""
