"""The parts of an audit, which finds a model's worst case over many attacks."""
