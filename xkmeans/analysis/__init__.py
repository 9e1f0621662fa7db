"""Evaluate and describe a clustering: the choice of k, stability, cluster descriptions and drift."""

from .categories import Agreement, agreement, profile
from .distinctive import distinctive_tags, find_central_rows
from .drift import Drift, compute_drift
from .drift_baseline import DriftBaseline, build_drift_baseline
from .segments import Segment, SegmentSummary, describe_segments
from .stability import compute_stability
from .sweep import Sweep, choose_k
from .topics import Topic, describe_topics

__all__ = [
    "Agreement",
    "Drift",
    "DriftBaseline",
    "Segment",
    "SegmentSummary",
    "Sweep",
    "Topic",
    "agreement",
    "build_drift_baseline",
    "choose_k",
    "compute_drift",
    "compute_stability",
    "describe_segments",
    "describe_topics",
    "distinctive_tags",
    "find_central_rows",
    "profile",
]
