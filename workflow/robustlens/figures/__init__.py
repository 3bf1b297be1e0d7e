"""Plot kinds and tables, made from tidy data. Nothing here imports torch."""
