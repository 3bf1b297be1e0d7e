"""Verdicts on the claims, and the page that shows them. Nothing here imports torch."""
