"""What must work in the minimal install. `.ci/try-wheel` runs it in a real one."""

import numpy as np
from scipy.sparse import csr_array

import xkmeans

X = np.random.default_rng(0).random((20_000, 16), np.float32)
np.save("rows.npy", X)
for rows, options in [
    (X, {"kernels": "cpu"}),
    (X[:50], {"metric": "manhattan"}),
    (X[:200], {"size_max": 25}),
    (X[:200].reshape(4, 50, 16), {}),
    (csr_array(X[:50]), {"metric": "cosine"}),
    ("rows.npy", {"max_iter": 2}),
]:
    model = xkmeans.kmeans(rows, 8, random_state=0, **options)
    model.save("model.npz")
    assert (xkmeans.load("model.npz").predict(rows) == model.predict(rows)).all()
