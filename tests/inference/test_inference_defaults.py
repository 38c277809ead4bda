"""The `inference` record of a model's specification."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from pointseg import InputError
from pointseg.data_prep.features.groups import BASE_CHANNELS
from pointseg.data_prep.labels.class_schema import S3DIS, US3D
from pointseg.data_prep.sampling import SamplingConfig
from pointseg.models.spec import ModelSpec, parse_spec

SCHEMA = dataclasses.replace(US3D, merged=((3, 5), (4, 5), (8, 2)))


def round_trip_spec(inference, schema=SCHEMA):
    spec = ModelSpec("pointnet", schema, BASE_CHANNELS, SamplingConfig(), inference=inference)
    return parse_spec(json.dumps(spec.to_json()), Path("model.keras"))


def test_empty_record_is_not_stored():
    spec = round_trip_spec({})
    assert "inference" not in spec.to_json()
    assert (spec.output_schema, spec.default_vote_count, spec.vegetation_heights) == (SCHEMA, None, None)


def test_output_schema_splits_vegetation():
    spec = round_trip_spec({"votes": 1, "vegetation_heights": [0.5, 1.5]})
    assert (spec.default_vote_count, spec.vegetation_heights) == (1, (0.5, 1.5))
    assert spec.output_schema.codes == (2, 3, 4, 5, 6, 9, 17)
    assert spec.output_schema.names[4] == "medium vegetation"
    assert spec.output_schema.to_indices(np.array([3, 4, 5, 8])).tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("inference", "schema"),
    [
        ({"votes": 0}, SCHEMA),
        ({"vote": 1}, SCHEMA),
        ({"vegetation_heights": [1]}, SCHEMA),
        ({"vegetation_heights": [2, 1]}, SCHEMA),
        ({"vegetation_heights": [1, 2]}, S3DIS),
    ],
)
def test_invalid_record_is_rejected(inference, schema):
    with pytest.raises(InputError, match="inference"):
        round_trip_spec(inference, schema)
