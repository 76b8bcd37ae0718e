"""What files and pickles hold: named records, and an estimator's versioned state."""
