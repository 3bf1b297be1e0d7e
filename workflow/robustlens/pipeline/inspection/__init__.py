"""Gathers what the commands report about a folder of results and about the host."""
