"""The one way that tonnage writes files: which it may replace, and how a set lands whole."""
