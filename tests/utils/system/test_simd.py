"""The vector type against NumPy."""

import numba
import numpy as np

from pointseg.utils.system import simd


@numba.njit
def apply_operations(values, indices, out):
    a, b = simd.load_vector(values, (0, 0), 8), simd.load_vector(values, (1, 0), 8)
    index_vector = simd.load_vector(indices, (0,), 8)
    results = (
        (2 * a - b) / (b + 5),
        simd.select_lanes(a < b, simd.minimum(a, 0.25), simd.sqrt(simd.maximum(a, b))),
        simd.load_partial_vector(values, (7, 5), 8, 3),
        simd.load_column(values, (0, 2), 8),
        simd.gather_vector(values, 3, index_vector),
        simd.convert_lanes((index_vector << 3 | 5) >> 1 & 14, np.float32),
        simd.view_lanes(simd.view_lanes(a, np.int32) + (1 << 23), np.float32),
        simd.fill_vector(simd.load_scalar(values, (4, 1)), 8),
    )
    for row in range(len(results)):
        simd.store_vector(out, (row, 0), results[row])
    return simd.sum_lanes(a), simd.is_any_lane_set(index_vector == 6), simd.is_any_lane_set(a > 1)


def test_operations_match_numpy():
    generator = np.random.default_rng(0)
    values, indices = generator.random((8, 8), np.float32), generator.permutation(8).astype(np.int32)
    out, (a, b) = np.empty((8, 8), np.float32), values[:2]
    total, has_six, has_large_value = apply_operations(values, indices, out)
    expected = [
        (2 * a - b) / (b + 5),
        np.where(a < b, np.minimum(a, 0.25), np.sqrt(np.maximum(a, b))),
        np.pad(values[7, 5:], (0, 5)),
        values[:, 2],
        values[3, indices],
        (indices << 3 | 5) >> 1 & 14,
        2 * a,
        np.full(8, values[4, 1]),
    ]
    np.testing.assert_allclose(out, expected, atol=1e-6)
    np.testing.assert_allclose(total, a.sum(), rtol=1e-6)
    assert (has_six, has_large_value) == (True, False)
