"""What Python users call: the function, the estimator, the result and its file."""
