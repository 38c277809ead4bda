"""Generated indoor scans and the S3DIS writer."""

import importlib.util
import sys

import numpy as np
import pytest
from support import require_dependency

from pointseg.data_prep.labels.class_schema import S3DIS
from pointseg.data_prep.synthetic.indoor import generate_indoor_scan, generate_storey_scan
from pointseg.data_prep.synthetic.interior.scanners import SCANNERS
from pointseg.data_prep.synthetic.s3dis_writer import write_s3dis_room
from pointseg.utils.errors import InputError


@pytest.fixture
def without_embreex(monkeypatch):
    for name in ("embreex", "embreex.mesh_construction", "embreex.rtcore_scene"):
        monkeypatch.setitem(sys.modules, name, None)


def get_class_heights(cloud, class_name):
    return cloud.xyz[cloud.labels == S3DIS.classes.index(class_name), 2]


def test_office_has_all_classes_and_is_written_by_object(tmp_path, without_embreex):
    cloud, object_indices = generate_indoor_scan(8000, np.random.default_rng(0))
    assert len(cloud) == 8000
    assert set(cloud.labels) == set(S3DIS.codes)
    write_s3dis_room(tmp_path, cloud, object_indices)
    assert len(list(tmp_path.glob("Annotations/*.txt"))) == len(set(object_indices))
    first_sofa = object_indices[cloud.labels == S3DIS.classes.index("sofa")][0]
    expected = np.column_stack([cloud.xyz, cloud.rgb])[object_indices == first_sofa]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "Annotations" / "sofa_1.txt"), expected, atol=1e-3)


def test_scanner_without_embreex_names_the_extra(without_embreex):
    with pytest.raises(InputError, match=r"needs embreex.*\[recipes\]"):
        generate_storey_scan(np.random.default_rng(0), 1, "tripod")


@pytest.mark.parametrize("scanner", SCANNERS)
def test_scan_is_reproducible_and_has_walls_above_a_floor(scanner):
    require_dependency(importlib.util.find_spec("embreex"), "needs the recipes extra")
    cloud, repeated = (generate_storey_scan(np.random.default_rng(1), 1, scanner) for _ in range(2))
    np.testing.assert_equal(cloud.get_arrays(), repeated.get_arrays())
    assert np.isfinite(cloud.xyz).all()
    assert np.abs(get_class_heights(cloud, "floor")).max() < 0.2
    assert np.percentile(get_class_heights(cloud, "wall"), 90) > 1
