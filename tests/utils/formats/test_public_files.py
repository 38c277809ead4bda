"""Files written by other programs, labelled and then read back with an independent library."""

import io
import re

import laspy
import numpy as np
import plyfile
import pye57
import pypcd4

import pointseg
from pointseg import InputError, read, write


def read_with_reference_library(path):
    """Returns the fields by name, and the metadata that labelling must preserve."""
    if path.suffix in (".las", ".laz"):
        las = laspy.read(path)
        vlrs = [vlr for vlr in (*las.vlrs, *(las.evlrs or ())) if vlr.user_id != "copc" and vlr.record_id != 4]
        header = las.header
        metadata = [
            header.version,
            list(header.scales),
            list(header.offsets),
            *(vlr.record_data_bytes() for vlr in vlrs),
        ]
        return {name: np.asarray(las[name]) for name in las.point_format.dimension_names}, metadata
    if path.suffix == ".ply":
        has_trailing_spaces = path.name == "simple_text.ply"
        ply = plyfile.PlyData.read(
            io.BytesIO(path.read_bytes().replace(b" \n", b"\n")) if has_trailing_spaces else path
        )
        metadata = [repr(element.data.tolist()) for element in ply if element.name != "vertex"]
        return {field.name: ply["vertex"][field.name] for field in ply["vertex"].properties}, [ply.comments, *metadata]
    if path.suffix == ".pcd":
        content = path.read_bytes()
        pcd = pypcd4.PointCloud.from_fileobj(
            io.BytesIO(re.sub(b"[,\t]", b" ", content) if "utm" in path.name else content)
        )
        fields = {name: pcd.pc_data[name] for name in pcd.pc_data.dtype.names if not name.startswith("#")}
        return fields, [pcd.metadata.width, pcd.metadata.height, pcd.metadata.viewpoint, pcd.metadata.data]
    return dict(enumerate(np.loadtxt(path, skiprows=int(path.suffix == ".pts")).T)), []


def test_public_files_change_only_in_labels(public_files, tmp_path, trained):
    model, errors = pointseg.load(trained), {}
    for path in sorted(set(public_files.glob("*/*")) - set(public_files.glob("*/LICENSE.txt"))):
        output = tmp_path / path.name.replace(".e57", ".laz")
        try:
            scan = read(path)
        except InputError as error:
            errors[path.name] = str(error)
            continue
        # Scales vary, and blocks of one point are slow, so each cloud is scaled to the size of a room.
        xyz = scan.xyz() - np.nanmin(scan.xyz(), axis=0, initial=np.inf)
        labels, confidence = model.predict(3 * xyz / np.nanmax(xyz, initial=1), units="m", up_axis="z")
        write(output, scan, labels, confidence, overwrite=True)
        after, metadata_after = read_with_reference_library(output)
        if path.suffix == ".e57":
            with pye57.E57(str(path)) as file:
                count = sum(file.get_header(index).point_count for index in range(file.scan_count))
            assert len(after["X"]) == count
            assert np.array_equal(after["classification"], labels)
            continue
        before, metadata_before = read_with_reference_library(path)
        assert metadata_after == metadata_before, path
        changed = [name for name in after if name not in before or name == "classification"]
        assert len(changed) == 2, path
        assert np.array_equal(after[changed[0]], labels), path
        for name in before.keys() - changed:
            assert after[name].tobytes() == before[name].tobytes(), (path, name)
    expected_causes = {"1.2-no-points.las": "points", "sized_dims.ply": "no z", "unsized_dims.ply": "no z"}
    expected_causes["simple-laszip-compressor-version-1.2r0.laz"] = "before LASzip 2.0"
    assert errors.keys() == expected_causes.keys()
    assert all(expected_causes[name] in errors[name] for name in expected_causes)
