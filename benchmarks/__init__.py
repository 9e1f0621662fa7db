import os

# A warm-up call must compile the kernels, or the timed calls could run on `portable`.
os.environ.setdefault("XKMEANS_COMPILE", "foreground")
