"""Makes one update of the weights, in one process or in several."""
