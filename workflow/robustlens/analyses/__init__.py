"""Holds the library's calls, which turn a network and images into results to read, plot or save."""
