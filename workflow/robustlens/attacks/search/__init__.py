"""The parts that attacks share as they search: the model, losses, random draws and restarts."""
