"""A reader gets from `kmeans` to the update of the centers in a few calls."""

import inspect

import numpy as np
import pytest

from xkmeans import kmeans
from xkmeans.core import lloyd

from ..reference import make_blobs

MAX_FRAME_COUNT = 9
X = make_blobs(200, 2, 5, spread=1)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X, {}),
        (X, {"algorithm": "lloyd", "n_init": 2}),
        (X, {"size_max": 50}),
        (X, {"mask": np.arange(200) < 150}),
        (np.stack([X, X]), {}),
    ],
    ids=["default", "lloyd", "size_limits", "mask", "batch"],
)
def test_update_centers_runs_a_few_frames_below_kmeans(monkeypatch, rows, options):
    frame_counts = []
    update_centers = lloyd.update_centers

    def count_frames(*arguments):
        frame_counts.append([frame.function for frame in inspect.stack(0)].index("kmeans"))
        return update_centers(*arguments)

    monkeypatch.setattr(lloyd, "update_centers", count_frames)
    kmeans(rows, 4, random_state=0, **options)
    assert max(frame_counts) <= MAX_FRAME_COUNT
