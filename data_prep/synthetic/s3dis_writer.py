"""Writes a labelled cloud in the raw layout of S3DIS."""

import collections
from pathlib import Path

import numpy as np

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.utils.cloud import Array, Cloud
from pointseg.utils.formats.text.writer import write_table


def write_s3dis_room(room_directory: Path, cloud: Cloud, object_indices: Array) -> None:
    """Writes one Annotations/<class>_<i>.txt per object, with lines of x y z r g b.

    Args:
        room_directory: The room's directory, conventionally Area_<n>/<room>.
        cloud: N points in metres, with integer colours and S3DIS codes.
        object_indices: (N,) each point's object. All points of an object have the same code.
    """
    assert cloud.rgb is not None and cloud.labels is not None
    object_counts = collections.Counter[str]()
    for object_index in np.unique(object_indices):
        point_indices = np.flatnonzero(object_indices == object_index)
        class_name = S3DIS.names[cloud.labels[point_indices[0]]]
        object_counts[class_name] += 1
        path = room_directory / "Annotations" / f"{class_name}_{object_counts[class_name]}.txt"
        write_table(path, [*cloud.xyz[point_indices].T, *cloud.rgb[point_indices].T], 3)
