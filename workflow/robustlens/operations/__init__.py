"""Running a study: what jobs cost and ask for, what is stale, running or unused."""
