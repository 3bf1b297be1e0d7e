"""Holds the attacks that stay within a budget, with one module for each kind of threat."""
