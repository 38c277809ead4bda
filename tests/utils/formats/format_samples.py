"""Generated inputs that the tests of several formats use."""

import numpy as np

from pointseg import Cloud


def make_random_cloud(point_count, seed=0, origin=0.0):
    generator = np.random.default_rng(seed)
    rgb = generator.integers(0, 256, (point_count, 3), np.uint8)
    rgb[:1] = (255, 200, 128)
    return Cloud((generator.random((point_count, 3)) * 50 + origin).round(3), rgb)


def make_utm_points(point_count=60):
    """Returns (point_count, 3) coordinates with two decimals."""
    return (np.random.default_rng(0).random((point_count, 3)) * 40 + (500_000, 5_000_000, 100)).round(2)


def save_text(directory, text, name="cloud.txt", encoding="utf-8"):
    path = directory / name
    path.write_bytes(text.encode(encoding))
    return path


def format_rows(table, row_format):
    return "".join(row_format.format(*row) + "\n" for row in table)


def write_e57(path, *scans):
    """Writes an E57 file with pye57's low-level interface, which allows any field and any order of nodes.

    Args:
        path: The output.
        scans: For each scan, its fields as {name: (values, integer bounds or None)} and its metadata as nested dicts.
    """
    import pye57
    from pye57 import libe57

    def build_node(content):
        if not isinstance(content, dict):
            return (libe57.IntegerNode if isinstance(content, int) else libe57.FloatNode)(image, content)
        node = libe57.StructureNode(image)
        for name, child in content.items():
            node.set(name, build_node(child))
        return node

    with pye57.E57(str(path), "w") as file:
        image = file.image_file
        for fields, metadata in scans:
            prototype = libe57.StructureNode(image)
            for name, (_, bounds) in fields.items():
                prototype.set(name, libe57.IntegerNode(image, bounds[0], *bounds) if bounds else build_node(0.0))
            points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
            scan_node = build_node(metadata)
            scan_node.set("points", points)
            file.data3d.append(scan_node)
            arrays = {name: np.array(values, float) for name, (values, _) in fields.items()}
            buffers = libe57.VectorSourceDestBuffer()
            for name, values in arrays.items():
                buffers.append(libe57.SourceDestBuffer(image, name, values, len(values), True, True))
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()


def make_e57_fields(xyz):
    return {f"cartesian{axis}": (values, None) for axis, values in zip("XYZ", np.transpose(xyz), strict=True)}
