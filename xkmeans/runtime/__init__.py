"""From validated input to a data source on a backend."""
