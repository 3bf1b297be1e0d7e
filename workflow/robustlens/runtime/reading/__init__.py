"""Reading any user's model, images and labels in one standard form."""
