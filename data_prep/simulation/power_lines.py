"""Transmission lines on lattice pylons, and distribution lines on poles."""

import itertools
import math

import numpy as np

from pointseg.data_prep.simulation.scene import Scene
from pointseg.utils.asprs import VEGETATION_CODES, AsprsClass
from pointseg.utils.cloud import Array

_CORNERS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


def add_transmission_line(scene: Scene) -> None:
    generator = scene.generator
    height, arm_count = scene.draw_log_uniform(18, 60), int(generator.integers(1, 4))
    arm_heights = height * (0.9 - np.arange(arm_count) * generator.uniform(0.1, 0.19))
    arm_lengths = (
        height
        * generator.uniform(0.12, 0.3)
        * generator.uniform(0.75, 1.25, arm_count)
        * (1.5 if arm_count == 1 else 1)
    )
    insulator_length = height * generator.uniform(0, 0.08)
    attachments = [(0.0, height)] + [
        (side * length * fraction, arm_height - insulator_length)
        for arm_height, length in zip(arm_heights, arm_lengths, strict=True)
        for side in (-1, 1)
        for fraction in ((1, 0.55) if arm_count < 3 else (1,))
    ]
    members = _build_pylon(scene, height, arm_heights, arm_lengths)
    _add_line(scene, members, np.array(attachments), scene.draw_log_uniform(4, 9) * height, clearance=4)


def add_distribution_line(scene: Scene) -> None:
    generator = scene.generator
    height, arm_length = generator.uniform(7, 16), generator.uniform(0.4, 1.6)
    offsets = np.linspace(-arm_length, arm_length, generator.integers(2, 5))
    attachments = [(float(offset), height - 0.2) for offset in offsets][: generator.integers(1, 6)]
    if scene.draw_event(0.4):
        attachments.append((0.2, height * generator.uniform(0.65, 0.85)))
    members = np.array([[(0, 0, 1), (0, 0, height)], [(0, -arm_length, height - 0.3), (0, arm_length, height - 0.3)]])
    _add_line(scene, members, np.array(attachments), generator.uniform(3, 8) * height, clearance=1.2)


def _build_pylon(scene: Scene, height: float, arm_heights: Array, arm_lengths: Array) -> Array:
    """Returns (M, 2, 3) end points of a lattice pylon's members, with x along the line."""
    generator = scene.generator
    widths = height * generator.uniform(0.06, 0.13), height * generator.uniform(0.015, 0.035), 0.2
    is_tubular = scene.draw_event(0.15)

    def get_corners(level: float) -> Array:
        half_width = np.interp(level, (0, arm_heights.min(), height), widths) * (0.25 if is_tubular else 1)
        return np.column_stack([_CORNERS * half_width, np.full(4, level)])

    members = list[tuple[Array, Array]]()
    for low, high in itertools.pairwise(
        map(get_corners, height * np.linspace(0.01, 1, generator.integers(7, 14)) ** 0.8)
    ):
        for shift in (-1, 0, 1):  # Two diagonals and the leg.
            members += zip(low, np.roll(high, shift, axis=0), strict=True)
    for level, length, side in ((*arm, side) for arm in zip(arm_heights, arm_lengths, strict=True) for side in (-1, 1)):
        tip = np.array([0, side * length, level])
        members += [(corner, tip) for corner in (*get_corners(level), *get_corners(level + 0.05 * height))]
    return np.array(members)


def _add_line(scene: Scene, members: Array, attachments: Array, span: float, clearance: float) -> None:
    """Adds supports along a straight line, and sagging wires between them.

    Args:
        members: (M, 2, 3) the segments of one support.
        attachments: (W, 2) the offset across the line and the height of each wire at a support.
        span: The distance between supports.
        clearance: Vegetation is cut back to this distance from the wires.
    """
    generator, frame = scene.generator, scene.draw_frame()
    support_count = math.ceil(np.hypot(*scene.size) / span)
    positions = np.arange(-support_count, support_count + 1) * span
    bases = np.array([scene.get_ground_at(frame.to_world(np.array([position, 0]))) for position in positions])
    sag = generator.uniform(0.03, 0.3) * attachments[:, 1].min()

    def compute_wire_offset(along: Array) -> Array:
        phase = along / span % 1
        return np.asarray(np.interp(along, positions, bases) - 4 * sag * phase * (1 - phase))

    def add_local_points(local: Array, code: int, first_return_fraction: float, quantile: float) -> None:
        xyz = np.column_stack([frame.to_world(local[:, :2]), local[:, 2]])
        scene.add_points(generator.normal(xyz, generator.uniform(0.02, 0.1)), code, first_return_fraction, quantile)

    indices, along, _ = scene.find_in_rectangle(
        frame, 2 * positions[-1], 2 * (np.abs(attachments[:, 0]).max() + clearance)
    )
    lowest_wire = compute_wire_offset(along) + attachments[:, 1].min()
    is_obstacle = ~np.isin(scene.codes[indices], VEGETATION_CODES) & (scene.z[indices] > lowest_wire)
    if is_obstacle.sum() > len(indices) / 20:
        return
    scene.is_kept[indices] &= scene.z[indices] < lowest_wire - clearance * generator.uniform(0.7, 2)

    points_per_metre = min(scene.pulse_density * scene.draw_log_uniform(0.04, 0.5), 6)
    for across, height in attachments:
        along = np.arange(positions[0], positions[-1], 0.5 / points_per_metre)
        along = generator.normal(along[generator.random(len(along)) < generator.uniform(0.25, 0.75)], 0.1)
        wire = np.column_stack([along, np.full(len(along), across), height + compute_wire_offset(along)])
        add_local_points(wire, AsprsClass.WIRE_CONDUCTOR, 0.92, generator.beta(1, 8))

    lengths = np.linalg.norm(members[:, 1] - members[:, 0], axis=1)
    points_per_support = lengths.sum() * points_per_metre * scene.draw_log_uniform(0.2, 1.2)
    for position, base in zip(positions, bases, strict=True):
        hits = members[generator.choice(len(members), generator.poisson(points_per_support), p=lengths / lengths.sum())]
        local = hits[:, 0] + generator.random((len(hits), 1)) * (hits[:, 1] - hits[:, 0])
        add_local_points(local + np.array([position, 0, base]), AsprsClass.TOWER, 0.75, generator.beta(1, 3))
