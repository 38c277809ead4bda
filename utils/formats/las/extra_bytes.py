"""Extra dimensions: the bytes after the standard fields of a point record, and their descriptors."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointseg.utils.cloud import Array
from pointseg.utils.errors import InputError
from pointseg.utils.formats.las.header import MAX_VLR_PAYLOAD_SIZE, LasHeader

MAX_NAME_LENGTH = 32
_EXTRA_BYTES_KEY = (b"LASF_Spec", 4)
_DESCRIPTOR_DTYPE = np.dtype(
    [
        ("reserved", "V2"),
        ("data_type", "u1"),
        ("options", "u1"),
        ("name", f"S{MAX_NAME_LENGTH}"),
        ("unused", "V4"),
        # The next three hold 8-byte values of the dimension's kind: unsigned, signed or floating-point.
        ("no_data", "<u8", 3),
        ("minimum", "<u8", 3),
        ("maximum", "<u8", 3),
        ("scale", "<f8", 3),
        ("offset", "<f8", 3),
        ("description", "S32"),
    ]
)
# The bit of `options` that marks each descriptor field as present.
_OPTION_BITS = {"no_data": 1, "minimum": 2, "maximum": 4, "scale": 8, "offset": 16}
# Data types 1-10. Types 11-20 and 21-30 are pairs and triples of them. Type 0 is `options` undocumented bytes.
_SCALAR_TYPES = tuple(map(np.dtype, ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f4", "<f8")))
_UNDOCUMENTED_TYPE = 0
# laspy takes a larger byte count in `options` for the scale and offset bits, and then fails to open the file.
_MAX_UNDOCUMENTED_SIZE = 7


@dataclasses.dataclass(frozen=True)
class ExtraDimension:
    """One extra dimension.

    Attributes:
        name: Its field in the point records. Unlike the name in the descriptor, it is unique within a file.
        descriptor: The 192 bytes that describe it in the Extra Bytes VLR.
        is_declared: False if the file has no descriptor for these bytes.
    """

    name: str
    descriptor: bytes
    is_declared: bool = True

    @property
    def dtype(self) -> np.dtype[Any]:
        return _get_dtype(self.descriptor)

    @property
    def description(self) -> str:
        return _decode_text(_parse_descriptor(self.descriptor)["description"])

    def get_option(self, option: str) -> Array | None:
        """Returns "no_data", "scale" or "offset" with one value per element, or None if it is not set."""
        fields = _parse_descriptor(self.descriptor)
        if fields["data_type"] == _UNDOCUMENTED_TYPE or not fields["options"] & _OPTION_BITS[option]:
            return None
        values: Array = fields[option][: self.dtype.itemsize // self.dtype.base.itemsize]
        return values.view(f"<{self.dtype.base.kind}8") if option == "no_data" else values

    def decode_values(self, stored_values: Array) -> Array:
        """Applies any scale and offset to `stored_values`, which are (N,) or (N, elements)."""
        scale, offset = self.get_option("scale"), self.get_option("offset")
        values = stored_values if scale is None else stored_values * scale
        return values if offset is None else values + offset

    def update_range(self, stored_values: Array) -> ExtraDimension:
        """Returns a copy whose minimum and maximum, if it declares them, are those of `stored_values`."""
        fields = _parse_descriptor(self.descriptor).copy()
        if fields["data_type"] == _UNDOCUMENTED_TYPE:
            return self
        no_data = self.get_option("no_data")
        for index, column in enumerate(np.atleast_2d(stored_values.T)):
            values = column if no_data is None else column[column != no_data[index]]
            for option, extremum in (("minimum", np.fmin), ("maximum", np.fmax)):
                if fields["options"] & _OPTION_BITS[option]:
                    fields[option].view(f"<{values.dtype.kind}8")[index] = extremum.reduce(values) if len(values) else 0
        return dataclasses.replace(self, descriptor=fields.tobytes())


def create_dimension(name: str, dtype: np.dtype[Any], description: str, scale: float | None = None) -> ExtraDimension:
    """Returns a scalar dimension. Readers multiply its stored values by `scale`."""
    fields = np.zeros((), _DESCRIPTOR_DTYPE)
    fields["data_type"] = _SCALAR_TYPES.index(dtype) + 1
    fields["name"] = name
    fields["description"] = description
    if scale is not None:
        fields["options"] = _OPTION_BITS["scale"] | _OPTION_BITS["offset"]
        fields["scale"][0] = scale
    return ExtraDimension(name, fields.tobytes())


def convert_to_storable_type(values: Array) -> Array:
    """Widens boolean and float16 `values`, which have no LAS data type, and makes the byte order native."""
    minimum_type = {"f": np.float32, "i": np.int8}.get(values.dtype.kind, np.uint8)
    return values.astype(np.promote_types(values.dtype, minimum_type), copy=False)


def read_dimensions(header: LasHeader, byte_count: int, reserved_names: Collection[str]) -> list[ExtraDimension]:
    """Returns dimensions that cover exactly the `byte_count` extra bytes of each point.

    Args:
        header: The file's header. Each program that added dimensions may have added its own Extra Bytes VLR.
        byte_count: The record size minus the size of the standard fields.
        reserved_names: The names of the standard fields. A reserved or repeated name gets a numeric suffix.
    """
    descriptors = _select_descriptors(header, byte_count)
    declared_count = len(descriptors)
    for remainder in range(byte_count - _compute_total_size(descriptors), 0, -_MAX_UNDOCUMENTED_SIZE):
        fields = np.zeros((), _DESCRIPTOR_DTYPE)
        fields["options"] = min(remainder, _MAX_UNDOCUMENTED_SIZE)
        fields["name"] = "ExtraBytes"
        descriptors.append(fields.tobytes())

    dimensions = []
    used_names = set(reserved_names)
    for index, descriptor in enumerate(descriptors):
        fields = _parse_descriptor(descriptor).copy()
        name = make_unique_name(_decode_text(fields["name"]) or "unnamed", used_names)
        used_names.add(name)
        if index >= declared_count:
            fields["name"] = name
        dimensions.append(ExtraDimension(name, fields.tobytes(), is_declared=index < declared_count))
    return dimensions


def store_dimensions(header: LasHeader, dimensions: Sequence[ExtraDimension], path: Path) -> None:
    """Writes the descriptors into `header` as a single VLR, because laspy and LAStools read only one."""
    # Undeclared bytes need a descriptor only to locate a declared dimension after them.
    count = max((index + 1 for index, dimension in enumerate(dimensions) if dimension.is_declared), default=0)
    payload = b"".join(dimension.descriptor for dimension in dimensions[:count])
    if len(payload) > MAX_VLR_PAYLOAD_SIZE:
        limit = MAX_VLR_PAYLOAD_SIZE // _DESCRIPTOR_DTYPE.itemsize
        raise InputError(f"{path}: LAS holds at most {limit} extra dimensions; the output would have {count}")
    if payload:
        header.set_vlr(_EXTRA_BYTES_KEY, payload, b"Extra Bytes Record")
    else:
        header.remove_records(_EXTRA_BYTES_KEY)


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Returns the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`, cut to fit a descriptor."""
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    candidates = (name[: MAX_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
    return next(candidate for candidate in candidates if candidate not in used_names)


def _select_descriptors(header: LasHeader, byte_count: int) -> list[bytes]:
    """Returns the descriptors of all Extra Bytes VLRs in order, without those that describe no byte of the points."""
    size = _DESCRIPTOR_DTYPE.itemsize
    groups = [
        [record.payload[start : start + size] for start in range(0, len(record.payload) - size + 1, size)]
        for record in header.find_records(_EXTRA_BYTES_KEY)
    ]
    descriptors = [descriptor for group in groups for descriptor in group if _get_dtype(descriptor).itemsize]
    if _compute_total_size(descriptors) > byte_count:
        # Either a later record restates and supersedes the earlier ones, or dimensions were removed from the points.
        descriptors = next((group for group in groups[::-1] if _compute_total_size(group) == byte_count), descriptors)
    end_offsets = itertools.accumulate(_get_dtype(descriptor).itemsize for descriptor in descriptors)
    return [descriptor for descriptor, end in zip(descriptors, end_offsets, strict=True) if end <= byte_count]


def _compute_total_size(descriptors: Iterable[bytes]) -> int:
    return sum(_get_dtype(descriptor).itemsize for descriptor in descriptors)


def _get_dtype(descriptor: bytes) -> np.dtype[Any]:
    fields = _parse_descriptor(descriptor)
    data_type = int(fields["data_type"])
    if data_type > 3 * len(_SCALAR_TYPES):
        raise ValueError(f"extra dimension {_decode_text(fields['name'])!r} has the undefined data type {data_type}")
    if data_type == _UNDOCUMENTED_TYPE:
        scalar_type, element_count = _SCALAR_TYPES[0], int(fields["options"])
    else:
        additional_element_count, type_index = divmod(data_type - 1, len(_SCALAR_TYPES))
        scalar_type, element_count = _SCALAR_TYPES[type_index], additional_element_count + 1
    return np.dtype((scalar_type, () if element_count == 1 else (element_count,)))


def _parse_descriptor(descriptor: bytes) -> Array:
    return np.frombuffer(descriptor, _DESCRIPTOR_DTYPE).reshape(())


def _decode_text(field: Array) -> str:
    return field.tobytes().partition(b"\0")[0].decode(errors="replace")
