"""Presents an audit's record: its accuracies, its checks for gradient masking, and its page."""
