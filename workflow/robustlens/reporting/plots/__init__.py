"""A few kinds of plot, drawn from tidy data."""
