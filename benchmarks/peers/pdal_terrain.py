"""Times PDAL's Delaunay and face raster filters on all LAZ files under a directory together. Prints JSON."""

import argparse
import json
import subprocess
import time
from pathlib import Path

TERRAIN_EXPRESSION = " || ".join(f"Classification == {code}" for code in (2, 8, 9, 11))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input_dir", type=Path, required=True, help="Searched recursively for .laz files.")
    parser.add_argument("--output", required=True, help="A new GeoTIFF.")
    parser.add_argument("--grid", required=True, help="JSON: resolution, origin_x, origin_y, width and height.")
    parser.add_argument("--pdal", default="pdal", help="The PDAL executable. Default: pdal.")
    arguments = parser.parse_args()
    stages = [
        *map(str, sorted(arguments.input_dir.rglob("*.laz"))),
        {"type": "filters.expression", "expression": TERRAIN_EXPRESSION},
        {"type": "filters.merge"},
        {"type": "filters.delaunay"},
        {"type": "filters.faceraster", **json.loads(arguments.grid)},
        {"type": "writers.raster", "filename": arguments.output, "data_type": "float32", "nodata": -9999},
    ]
    start_time = time.perf_counter()
    subprocess.run([arguments.pdal, "pipeline", "--stdin"], input=json.dumps(stages), text=True, check=True)
    print(json.dumps({"seconds": round(time.perf_counter() - start_time, 2)}))


if __name__ == "__main__":
    main()
