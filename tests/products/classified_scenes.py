"""Generated surveys with known terrain and buildings."""

import laspy
import numpy as np
import pyogrio.raw
import pyproj
import rasterio
import shapely

ORIGIN = np.array([500_000.0, 5_200_000.0, 0.0])


def compute_terrain(x, y):
    return 100 + 0.1 * x - 0.05 * y


def make_scene(width, height, density=4.0, buildings=(), terrain=compute_terrain):
    """Returns the (N, 3) points and (N,) classes of `terrain`, with level roofs at z = 130 on `buildings`."""
    xy = np.random.default_rng(0).uniform(0, (width, height), (int(width * height * density), 2)).round(3)
    is_roof = shapely.contains_xy(shapely.union_all(buildings), xy)
    return np.column_stack([xy, np.where(is_roof, 130, terrain(*xy.T))]), np.where(is_roof, 6, 2)


def write_las(path, xyz, classes, crs="EPSG:32632", withheld=False, scale=1.0):
    """Writes `xyz`, relative to `ORIGIN`, in units of `scale` metres."""
    las = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
    coordinates = (xyz + ORIGIN) / scale
    las.header.scales = np.full(3, 0.001)
    las.header.offsets = np.floor(coordinates.min(axis=0))
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.x, las.y, las.z = coordinates.T
    las.classification = np.broadcast_to(classes, len(xyz))
    las.withheld = np.broadcast_to(withheld, len(xyz)).astype(np.uint8)
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


def read_raster(path, scale=1.0):
    """Returns the values with NaN for nodata, and the x and y of their cells in metres from `ORIGIN`."""
    with rasterio.open(path) as dataset:
        rows, columns = np.indices(dataset.shape) + 0.5
        x = dataset.bounds.left + columns * dataset.res[0]
        y = dataset.bounds.top - rows * dataset.res[1]
        return dataset.read(1, masked=True).filled(np.nan), x * scale - ORIGIN[0], y * scale - ORIGIN[1]


def read_footprints(path, scale=1.0):
    """Returns the polygons in metres from `ORIGIN`, the attributes by name, and the CRS."""
    metadata, _, geometry, fields = pyogrio.raw.read(path)
    polygons = shapely.transform(shapely.from_wkb(geometry), lambda xy: xy * scale - ORIGIN[:2])
    return polygons, dict(zip(metadata["fields"], fields, strict=True)), metadata["crs"]
