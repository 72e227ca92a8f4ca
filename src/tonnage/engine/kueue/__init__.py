"""Kueue's admission: quota in a tree of cohorts, the choice of flavors, and preemption."""
