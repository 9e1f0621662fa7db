"""Helpers that know nothing of k-means."""
