"""Primitive triangle meshes. Each fills the unit cube, and a part of an object scales it to its own box."""

import dataclasses

import numpy as np

from pointseg.utils.cloud import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    vertices: Array  # (V, 3) in [0, 1].
    faces: Array  # (F, 3) indices into `vertices`.


def _triangulate_grid(grid: Array) -> Shape:
    """Returns the surface through the (rows, columns, 3) vertices `grid`."""
    indices = np.arange(grid.shape[0] * grid.shape[1]).reshape(grid.shape[:2])
    quads = np.stack([indices[:-1, :-1], indices[:-1, 1:], indices[1:, 1:], indices[1:, :-1]], axis=-1)
    return Shape(grid.reshape(-1, 3), quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def _revolve_profile(radii: Array | list[float], heights: Array | list[float], exponent: float = 1.0) -> Shape:
    """Sweeps a profile around z. An `exponent` below 1 turns the circular section into a rounded square."""
    angles = np.linspace(0, 2 * np.pi, 17)
    x, y = (np.outer(radii, _raise_signed(values, exponent)) / 2 + 0.5 for values in (np.cos(angles), np.sin(angles)))
    return _triangulate_grid(np.stack([x, y, np.broadcast_to(np.array(heights)[:, None], x.shape)], axis=-1))


def _build_superellipsoid(exponent: float) -> Shape:
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 7)
    radii, heights = (_raise_signed(values, exponent) for values in (np.cos(latitudes), np.sin(latitudes)))
    return _revolve_profile(radii, heights / 2 + 0.5, exponent)


def _raise_signed(values: Array, exponent: float) -> Array:
    return np.asarray(np.sign(values) * np.abs(values.round(9)) ** exponent)


def _extrude_outline(x: Array | list[float], y: Array | list[float]) -> Shape:
    return _triangulate_grid(np.array([np.column_stack([x, y, np.full(len(x), z)]) for z in (0.0, 1.0)]))


def _build_box() -> Shape:
    sides = _extrude_outline([0, 1, 1, 0, 0], [0, 0, 1, 1, 0])
    return Shape(sides.vertices, np.vstack([sides.faces, [(0, 1, 2), (0, 2, 3), (5, 6, 7), (5, 7, 8)]]))


BOX = _build_box()
TUBE = _extrude_outline([0, 1, 1, 0, 0], [0, 0, 1, 1, 0])  # A box without its top and bottom.
VERTICAL_PANEL = _extrude_outline([0, 1], [0, 0])
HORIZONTAL_PANEL = Shape(VERTICAL_PANEL.vertices[:, [0, 2, 1]], VERTICAL_PANEL.faces)
CYLINDER = _revolve_profile([0, 1, 1, 0], [0, 0, 1, 1])
PIPE = Shape(CYLINDER.vertices[:, [2, 0, 1]], CYLINDER.faces)  # A cylinder along x.
ROUNDED_SLAB = _revolve_profile([0, 1, 1, 0], [0, 0, 1, 1], exponent=0.35)
CONE = _revolve_profile([0, 1, 0.5, 0], [0, 0, 1, 1])
BIN = _revolve_profile([0, 0.8, 1], [0, 0, 1], exponent=0.6)  # Open at the top.
ELLIPSOID = _build_superellipsoid(1.0)
CUSHION = _build_superellipsoid(0.35)
BACKREST = Shape(CUSHION.vertices + np.outer((2 * CUSHION.vertices[:, 0] - 1) ** 2, (0, 0.7, 0)), CUSHION.faces)
PLEATS = _extrude_outline(np.linspace(0, 1, 41), 0.5 + np.sin(np.arange(41) * 1.2) * np.cos(np.arange(41) * 0.23) / 2)
