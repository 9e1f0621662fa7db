"""Helpers that are not specific to k-means."""
