"""The reuse of temporary arrays."""

import numpy as np

from pointseg.utils.system.buffer_pool import allocate_array, reuse_buffers


def test_buffer_is_reused_only_after_its_last_view_is_deleted():
    with reuse_buffers():
        view = allocate_array((100, 16), np.float32)[:, :8].T
        address = view.ctypes.data
        other = allocate_array((100, 16), np.float32)
        assert not np.shares_memory(view, other)
        view[0, 0] = 7
        del view
        reused = allocate_array((110, 16), np.float32)
        assert (reused.ctypes.data, reused[0, 0]) == (address, 7)
    assert address % 64 == allocate_array((3,), np.int32).ctypes.data % 64 == 0
