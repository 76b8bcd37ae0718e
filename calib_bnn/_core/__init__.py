"""The fitted map and its compositions, and the estimator that holds one."""
