"""Estimates what each job will cost, before it runs."""
