"""Sorting by label, so that the items of each cluster or group are contiguous."""

from ..arrays import Array, ArrayContext


def narrow_labels(context: ArrayContext, labels: Array, max_label: int) -> Array:
    """`labels` as int16 if `max_label` allows it, since NumPy sorts those in linear time."""
    xp = context.xp
    return xp.astype(labels, xp.int16 if max_label < 2**15 else xp.int32, copy=False)


def sort_by_label(context: ArrayContext, labels: Array, label_count: int) -> tuple[Array, Array]:
    """The stable order of `labels` (m,), and the offset (label_count + 1,) of each label in it.

    Items labelled `label_count` follow the last offset.
    """
    xp = context.xp
    keys = narrow_labels(context, labels, label_count)
    order = xp.argsort(keys, stable=True)
    return order, xp.searchsorted(xp.take(keys, order), context.arange(label_count + 1, keys.dtype))
