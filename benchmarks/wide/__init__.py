"""Many labels, pixels, vocabularies and top-k log-probabilities: the figures and pictures."""
