"""The memory of a CUDA graph's temporaries. The pool takes any allocator, so no GPU is needed."""

import weakref

import numpy as np

from xkmeans.arrays.cuda_graph import BufferPool


def test_a_buffer_is_reused_only_after_its_lease_is_deleted():
    pool = BufferPool(np.empty)
    first = pool.lease_buffer(8)
    buffer = first.buffer
    assert pool.lease_buffer(8).buffer is not buffer
    del first
    assert pool.lease_buffer(4).buffer is not buffer
    assert pool.lease_buffer(8).buffer is buffer


def test_only_leased_buffers_outlive_the_pool():
    pool = BufferPool(np.empty)
    lease = pool.lease_buffer(8)
    leased_buffer = weakref.ref(lease.buffer)
    free_buffer = weakref.ref(pool.lease_buffer(8).buffer)
    assert free_buffer() is not None
    del pool
    assert free_buffer() is None
    assert leased_buffer() is lease.buffer
