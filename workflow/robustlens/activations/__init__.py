"""Layer outputs: capturing, reducing and storing them."""
