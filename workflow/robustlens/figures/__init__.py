"""A few kinds of plot and table, drawn from tidy data. Nothing here imports torch."""
