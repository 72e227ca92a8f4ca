"""The tabs of a plan's page, one for each of its readers' questions."""

SAVINGS = "Savings"
STEPS = "What to do"
RISKS = "Risks"
TEAMS = "Teams"
WORKLOADS = "Workloads"
