"""Attacks that stay within a budget: one module for each kind of threat."""
