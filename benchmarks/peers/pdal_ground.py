"""Times PDAL's SMRF ground filter, with its defaults, on every LAZ file under a directory. Prints JSON.

Existing classes are cleared first, so the outputs contain only SMRF's result.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

ASSIGNMENTS = [
    "Classification = 0",
    # SMRF rejects a mixture of zero and nonzero return numbers.
    "ReturnNumber = 1 WHERE ReturnNumber == 0",
    "NumberOfReturns = 1 WHERE NumberOfReturns == 0",
]


def classify_ground(pdal_executable: str, input_path: Path, output_path: Path) -> None:
    """Writes `input_path` to `output_path` with ground points in class 2."""
    stages = [
        {"type": "readers.las", "filename": str(input_path)},
        {"type": "filters.assign", "value": ASSIGNMENTS},
        {"type": "filters.smrf"},
        {"type": "writers.las", "filename": str(output_path), "forward": "all"},
    ]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([pdal_executable, "pipeline", "--stdin"], input=json.dumps(stages), text=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input_dir", type=Path, required=True, help="Searched recursively for .laz files.")
    parser.add_argument("--output_dir", type=Path, required=True, help="A new or empty directory.")
    parser.add_argument("--pdal", default="pdal", help="The PDAL executable. Default: pdal.")
    arguments = parser.parse_args()
    input_paths = sorted(arguments.input_dir.rglob("*.laz"))
    if not input_paths:
        parser.error(f"{arguments.input_dir}: contains no .laz file")
    if any(arguments.output_dir.glob("*")):
        parser.error(f"{arguments.output_dir}: is not empty")

    start_time = time.perf_counter()
    for input_path in input_paths:
        classify_ground(arguments.pdal, input_path, arguments.output_dir / input_path.relative_to(arguments.input_dir))
    print(json.dumps({"seconds": round(time.perf_counter() - start_time, 2)}))


if __name__ == "__main__":
    main()
