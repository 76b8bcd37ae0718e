"""Fitting a user's model on folds, for the classifier's and the regressor's wrappers."""
