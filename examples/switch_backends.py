"""The same fit on every backend that is available. Only the `backend` argument changes."""

import time

import numpy as np

from xkmeans import available_backends, kmeans

rng = np.random.default_rng(0)
points = rng.normal(size=(20_000, 16)) + 4 * rng.normal(size=(10, 16))[rng.integers(10, size=20_000)]

for backend, availability in available_backends().items():
    if availability.usable:
        start_time = time.perf_counter()
        model = kmeans(points, 10, init=points[:10], max_iter=10, backend=backend)
        seconds = time.perf_counter() - start_time
        print(f"{backend} ({model.kernels}): inertia {model.inertia:.2f} in {seconds:.2f} s")
    else:
        print(f"{backend}: not usable. {availability.detail} {availability.cure}")
