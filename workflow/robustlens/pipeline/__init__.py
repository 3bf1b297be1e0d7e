"""Running a study: its stages, what is stale, what jobs cost, and what is unused."""
