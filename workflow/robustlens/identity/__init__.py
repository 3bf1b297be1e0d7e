"""How code is known: by a hash of its source, of the values that it holds, and of what it reads."""
