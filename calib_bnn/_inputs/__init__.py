"""What scores, labels, weights and headers mean: every input rule, once."""
