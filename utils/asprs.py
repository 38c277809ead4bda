"""The standard point classes of the ASPRS LAS 1.4 specification."""

import enum


class AsprsClass(enum.IntEnum):
    """A value of the LAS `classification` field. Codes 8 and 12 are defined only for point formats 0 to 5."""

    NEVER_CLASSIFIED = 0
    OTHER = 1
    GROUND = 2
    LOW_VEGETATION = 3
    MEDIUM_VEGETATION = 4
    HIGH_VEGETATION = 5
    BUILDING = 6
    LOW_NOISE = 7
    MODEL_KEY_POINT = 8
    WATER = 9
    RAIL = 10
    ROAD = 11
    OVERLAP = 12
    WIRE_GUARD = 13
    WIRE_CONDUCTOR = 14
    TOWER = 15
    INSULATOR = 16
    BRIDGE = 17
    HIGH_NOISE = 18


NOISE_CODES = (AsprsClass.LOW_NOISE, AsprsClass.HIGH_NOISE)
VEGETATION_CODES = (AsprsClass.LOW_VEGETATION, AsprsClass.MEDIUM_VEGETATION, AsprsClass.HIGH_VEGETATION)
