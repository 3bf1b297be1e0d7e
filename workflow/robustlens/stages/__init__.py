"""One module per rule: read a spec, call the science, write the output."""
