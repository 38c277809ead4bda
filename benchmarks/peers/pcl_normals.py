"""Times python-pcl's normal estimation from 10 neighbours, including its k-d tree. Prints JSON.

Run it under an interpreter that can import python-pcl (Debian: apt-get install python3-pcl).
"""

import argparse
import json
import time

import numpy as np
import pcl

NEIGHBOR_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True, help="A .npy table whose first three columns are x, y and z.")
    xyz = np.load(parser.parse_args().input)[:, :3].astype(np.float32)

    start_time = time.perf_counter()
    cloud = pcl.PointCloud(xyz)
    estimator = cloud.make_NormalEstimation()
    estimator.set_SearchMethod(cloud.make_kdtree())
    estimator.set_KSearch(NEIGHBOR_COUNT)
    estimator.compute().to_array()
    print(json.dumps({"seconds": round(time.perf_counter() - start_time, 3)}))


if __name__ == "__main__":
    main()
