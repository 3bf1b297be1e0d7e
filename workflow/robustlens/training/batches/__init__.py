"""Where the images of a training step come from, and how they are augmented."""
