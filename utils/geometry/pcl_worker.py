"""Runs under python-pcl's interpreter: reads float32 points from stdin and writes their normals to stdout."""

import sys

import numpy as np


def main(k: int) -> None:
    import pcl

    cloud = pcl.PointCloud(np.frombuffer(sys.stdin.buffer.read(), np.float32).reshape(-1, 3).copy())
    estimator = cloud.make_NormalEstimation()
    estimator.set_SearchMethod(cloud.make_kdtree())
    estimator.set_KSearch(k)
    sys.stdout.buffer.write(estimator.compute().to_array()[:, :3].tobytes())


if __name__ == "__main__":
    main(int(sys.argv[1]))
