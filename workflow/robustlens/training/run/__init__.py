"""A whole training run: its epochs, its validation, and how it is saved and resumed."""
