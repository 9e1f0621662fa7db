"""The reference kernels, which run on any backend."""
