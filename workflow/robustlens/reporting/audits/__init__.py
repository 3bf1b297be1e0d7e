"""What an audit's record says: accuracies, checks for gradient masking, and their page."""
