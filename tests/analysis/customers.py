"""A generator of customer tables with four segments, skewed amounts and categorical columns."""

import numpy as np
import pandas as pd

FEATURES = ["recency_days", "orders", "spend"]
SEGMENT_SHARES = [0.45, 0.3, 0.17, 0.08]
# For each segment: the medians of FEATURES, and the probabilities of web, store and phone.
MEDIANS = np.array([[200, 1.2, 35], [25, 7, 220], [70, 2.5, 650], [7, 30, 7000]])
CHANNEL_PROBABILITIES = np.array([[0.7, 0.2, 0.1], [0.25, 0.7, 0.05], [0.5, 0.35, 0.15], [0.1, 0.1, 0.8]])


def make_customers(row_count=1200, seed=0):
    rng = np.random.default_rng(seed)
    segments = rng.choice(4, row_count, p=SEGMENT_SHARES)
    frame = pd.DataFrame(
        MEDIANS[segments] * rng.lognormal(0, [0.3, 0.25, 0.55], (row_count, 3)), columns=FEATURES
    )
    frame = frame.round({"recency_days": 0, "orders": 0, "spend": 2})
    channels = rng.multinomial(1, CHANNEL_PROBABILITIES[segments]).argmax(axis=1)
    return frame.assign(
        channel=np.array(["web", "store", "phone"])[channels],
        region=rng.choice(list("NSEW"), row_count),
        loyalty=np.where(rng.random(row_count) < np.array([0.1, 0.35, 0.3, 0.9])[segments], "yes", "no"),
        age=rng.integers(18, 80, row_count),
        truth=segments,
    )
