"""Telling ASPRS codes from a user's own numbering."""

import pytest

from pointseg.data_prep.labels.class_mapping import has_asprs_ground


@pytest.mark.parametrize(
    ("mean_heights", "expected"),
    [
        ({1: 4.0, 2: 5.5, 5: 17.0, 6: 5.0, 9: 0.5}, True),  # A forested slope above the sea, with houses on level land.
        ({1: 12.0, 2: 4.0, 9: 0.1}, True),
        ({1: 0.2, 2: 9.0, 3: 6.0}, False),
        ({1: 0.2, 2: 6.0, 3: 1.0, 4: 2.0, 5: 12.0}, False),
    ],
)
def test_ground_code_is_detected_on_slopes(mean_heights, expected):
    assert has_asprs_ground(dict.fromkeys(mean_heights, 5000), mean_heights) == expected
