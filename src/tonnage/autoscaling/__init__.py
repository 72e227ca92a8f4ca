"""An offline twin of the autoscalers: pods and nodes over time."""
