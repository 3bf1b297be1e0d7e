"""Estimates of what each job costs, made before it runs."""
