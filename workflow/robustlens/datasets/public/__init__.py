"""The public datasets: where each is downloaded from, and how its files are read."""
