"""Finding each point of one file in another, whose order and coordinate precision may differ."""

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.scan import LasScan
from pointseg.utils.formats.roles import AXES
from pointseg.utils.formats.scan import Scan

_DECIMAL_COUNTS = range(2, 7)  # Of coordinates that were written as text.
_MAX_PRECISION_SAMPLE = 1000


def match_points(reference: Scan, predicted: Scan, reference_codes: Array, predicted_codes: Array) -> Array:
    """Returns the (N,) index in `predicted` of each point of `reference`.

    Two positions are equal if they differ by no more than the files' rounding. The order is used if it passes that
    test. Otherwise points that share a position are paired in the order of their (N,) codes. The index of a reference
    point without a position is arbitrary.

    Raises:
        InputError: The files do not have the same points.
    """
    if len(predicted) != len(reference):
        raise InputError(
            f"{predicted.path}: has {len(predicted):,} points, but its reference {reference.path} has "
            f"{len(reference):,}; both must have the same points"
        )
    reference_xyz, predicted_xyz = reference.xyz(), predicted.xyz()
    reference_indices = np.flatnonzero(np.isfinite(reference_xyz).all(axis=1))
    reference_steps, predicted_steps = (
        _estimate_steps(reference, reference_xyz),
        _estimate_steps(predicted, predicted_xyz),
    )
    steps = np.maximum(reference_steps, predicted_steps)
    matches = np.arange(len(reference))
    if all(
        (np.abs(reference_xyz[reference_indices, axis] - predicted_xyz[reference_indices, axis]) < 0.9 * step).all()
        for axis, step in enumerate(steps)
    ):
        return matches

    predicted_indices = np.flatnonzero(np.isfinite(predicted_xyz).all(axis=1))
    unmatched_count = len(reference_indices)
    if len(predicted_indices):
        # In units of the coarser grid, and relative to one of its nodes, most points round to the same integers.
        first_reference, first_predicted = reference_xyz[reference_indices[0]], predicted_xyz[predicted_indices[0]]
        origin = np.where(reference_steps >= predicted_steps, first_reference, first_predicted)
        reference_indices = reference_indices[np.argsort(reference_codes[reference_indices], kind="stable")]
        predicted_indices = predicted_indices[np.argsort(predicted_codes[predicted_indices], kind="stable")]
        partners = _match_positions(
            (reference_xyz[reference_indices] - origin) / steps, (predicted_xyz[predicted_indices] - origin) / steps
        )
        matches[reference_indices] = predicted_indices[partners]
        unmatched_count = int(np.count_nonzero(partners < 0))
    if unmatched_count:
        raise InputError(
            f"{predicted.path}: has no point at {unmatched_count:,} of the {len(reference):,} positions of its "
            f"reference {reference.path}; both must have the same points, in the same CRS and units"
        )
    return matches


def _estimate_steps(scan: Scan, xyz: Array) -> Array:
    """Returns the (3,) spacing of the coordinate values that `scan` can store. `xyz` is its (N, 3) coordinates."""
    if isinstance(scan, LasScan):
        scales: Array = np.abs(scan.metadata.header.fields["scales"])
        return scales
    sample = xyz[:: len(xyz) // _MAX_PRECISION_SAMPLE + 1]
    sample = sample[np.isfinite(sample).all(axis=1)]
    exact_counts = (count for count in _DECIMAL_COUNTS if np.array_equal(sample.round(count), sample))
    decimal_step = 10.0 ** -next(exact_counts, _DECIMAL_COUNTS[-1])
    max_values = np.abs(sample).max(axis=0, initial=0)
    float_steps = [
        np.spacing(np.float32(max_value)) if scan[scan.roles[axis]].dtype == np.float32 else 0.0
        for axis, max_value in zip(AXES, max_values, strict=True)
    ]
    steps: Array = np.maximum(float_steps, decimal_step)
    return steps


def _match_positions(reference: Array, predicted: Array) -> Array:
    """Matches (N, 3) `reference` to (M, 3) `predicted` positions, in grid steps, one to one.

    Returns:
        (N,) indices into `predicted`, -1 where there is no partner.
    """
    nodes = np.rint(np.concatenate([reference, predicted]))
    order = np.lexsort(nodes.T)  # Stable, so each node has its reference points first, and both sides keep their order.
    starts_node = np.concatenate([[True], np.diff(nodes[order], axis=0).any(axis=1)])
    node_indices = np.cumsum(starts_node) - 1
    is_reference = order < len(reference)
    reference_ranks = np.flatnonzero(is_reference)
    reference_nodes = node_indices[reference_ranks]
    reference_counts = np.bincount(reference_nodes, minlength=node_indices[-1] + 1)
    partner_ranks = reference_ranks + reference_counts[reference_nodes]
    has_partner = partner_ranks < np.cumsum(np.bincount(node_indices))[reference_nodes]
    partners = np.full(len(reference), -1)
    partners[order[reference_ranks[has_partner]]] = order[partner_ranks[has_partner]] - len(reference)
    if not has_partner.all():
        pending_indices = np.flatnonzero(partners < 0)
        _match_nearest(reference, predicted, partners)
        _restore_duplicate_order(reference, predicted, partners, pending_indices[partners[pending_indices] >= 0])
    return partners


def _restore_duplicate_order(reference: Array, predicted: Array, partners: Array, point_indices: Array) -> None:
    """Makes `partners` ascend, in place, among those of `point_indices` that share a position on either side."""
    for is_reference in (True, False):
        selected = partners[point_indices]
        positions = reference[point_indices] if is_reference else predicted[selected]
        point_order = np.lexsort((point_indices, *positions.T))
        partners[point_indices[point_order]] = selected[np.lexsort((selected, *positions.T))]


def _match_nearest(reference: Array, predicted: Array, partners: Array) -> None:
    """Fills the negative `partners` in place, for the points that the two files rounded to adjacent nodes."""
    from scipy.spatial import KDTree

    is_free = np.ones(len(predicted), bool)
    is_free[partners[partners >= 0]] = False
    pending_indices = np.flatnonzero(partners < 0)
    while len(pending_indices) and is_free.any():
        free_indices = np.flatnonzero(is_free)
        # A point's own partner may be taken by its neighbour, whose partner is then up to two steps away.
        distances, nearest = KDTree(predicted[free_indices]).query(
            reference[pending_indices], p=np.inf, distance_upper_bound=2
        )
        pending_indices, nearest = pending_indices[np.isfinite(distances)], nearest[np.isfinite(distances)]
        claimed, first_claims = np.unique(nearest, return_index=True)
        partners[pending_indices[first_claims]] = free_indices[claimed]
        is_free[free_indices[claimed]] = False
        pending_indices = np.delete(pending_indices, first_claims)
