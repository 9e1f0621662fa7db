"""The benchmark's inputs, generated on the GPU, and the float64 checks of a result."""

import math
from functools import partial

import numpy as np
import torch

_ROWS_PER_CHUNK = 2**18
_CHECKED_ROWS = 2**17
_ROWS_PER_CHECK = 2**13


def _make_blob_sampler(generator, n, d, k):
    """k/2 well-separated Gaussians: the best case for pruning."""
    draw_normal = partial(torch.randn, device="cuda", generator=generator)
    means = 2 * draw_normal(k // 2, d)

    def draw_rows(count):
        return means[torch.randint(len(means), (count,), device="cuda", generator=generator)] + draw_normal(
            count, d
        )

    return draw_rows


def _make_topic_sampler(generator, n, d, k):
    """Unit vectors like text embeddings: nested, overlapping, unequal clusters, and a decaying spectrum."""
    draw_normal = partial(torch.randn, device="cuda", generator=generator)
    spectrum = torch.arange(1, d + 1, device="cuda") ** -0.35
    basis = spectrum[:, None] * torch.linalg.qr(draw_normal(d, d)).Q
    means = 0.3 * draw_normal(1, d)
    for child_count, deviation in [(30, 0.35), (1000, 0.4), (max(n // 40, 2000), 0.45)]:
        parents = torch.randint(len(means), (child_count,), device="cuda", generator=generator)
        means = means[parents] + deviation * draw_normal(child_count, d)

    def draw_rows(count):
        leaves = (torch.rand(count, device="cuda", generator=generator).square() * len(means)).long()
        return torch.nn.functional.normalize((means[leaves] + 0.6 * draw_normal(count, d)) @ basis)

    return draw_rows


def _make_patch_sampler(generator, n, d, k):
    """Square patches of scikit-learn's two photographs, dithered so that no two are equal."""
    from sklearn.datasets import load_sample_images

    images = torch.asarray(np.stack(load_sample_images().images), device="cuda")
    side = math.ceil(math.sqrt(d / 3))
    patches = images.unfold(1, side, 1).unfold(2, side, 1).permute(0, 1, 2, 4, 5, 3)

    def draw_rows(count):
        corner = [
            torch.randint(size, (count,), device="cuda", generator=generator) for size in patches.shape[:3]
        ]
        pixels = patches[tuple(corner)].flatten(1)[:, :d]
        return (pixels + torch.rand(count, d, device="cuda", generator=generator)) / 128 - 1

    return draw_rows


_SAMPLERS = {"blobs": _make_blob_sampler, "topics": _make_topic_sampler, "patches": _make_patch_sampler}


def make_rows(case):
    """The same tensor (b, n, d) in every process."""
    generator = torch.Generator("cuda").manual_seed(0)
    rows = torch.empty(tuple(case.shape), dtype=getattr(torch, case.dtype), device="cuda")
    draw_rows = None
    for item in rows:
        # The other kinds have new clusters for each item.
        if draw_rows is None or case.data_kind != "patches":
            draw_rows = _SAMPLERS[case.data_kind](generator, *item.shape, case.k)
        for chunk in item.split(_ROWS_PER_CHUNK):
            chunk.copy_(draw_rows(len(chunk)))
    return rows


def perturb_rows(rows):
    """The rows after one step of a model: each value changes by about 5%."""
    generator = torch.Generator("cuda").manual_seed(1)
    return rows * (1 + 0.05 * torch.randn(rows.shape, dtype=rows.dtype, device="cuda", generator=generator))


def check_result(rows, centers, labels):
    """On evenly spaced rows: the mean cost at the nearest center, and the fraction labelled otherwise."""
    step = max(rows.shape[0] * rows.shape[1] // _CHECKED_ROWS, 1)
    min_costs = []
    is_wrong = []
    for item_rows, item_centers, item_labels in zip(
        rows[:, ::step], centers.double(), labels[:, ::step], strict=True
    ):
        for points, assigned in zip(
            item_rows.split(_ROWS_PER_CHECK), item_labels.split(_ROWS_PER_CHECK), strict=True
        ):
            costs = torch.cdist(points.double(), item_centers).square_()
            min_costs.append(costs.amin(1))
            is_wrong.append(
                costs.gather(1, assigned[:, None].long())[:, 0] > min_costs[-1] * (1 + 1e-9) + 1e-12
            )
    return float(torch.cat(min_costs).mean()), float(torch.cat(is_wrong).double().mean())
