"""Reference implementations of PointNet++, PointSIFT and the keypoint network: gather, concatenate, convolve."""

import numpy as np
import tensorflow as tf


class ReferenceNetwork:
    """Runs in training mode with `network`'s weights on (B, ...) `inputs`. Groups are (B, centres, members, C)."""

    def __init__(self, network, inputs):
        self.network = network
        self.inputs = {
            name: values if name.startswith(("xyz", "features")) else values.swapaxes(1, 2)
            for name, values in inputs.items()
        }
        self.attributes = inputs["features"][..., 3:]

    def apply_linear(self, name, x):
        layer = self.network.get_layer(name)
        return tf.tensordot(x, layer.kernel.value, 1) + layer.bias.value

    def apply_dense(self, name, x, relu=True):
        layer = self.network.get_layer(name)
        z = self.apply_linear(name, x)
        moments = tf.nn.moments(z, list(range(z.ndim - 1)))
        x = tf.nn.batch_normalization(z, *moments, layer.beta.value, layer.gamma.value, 1e-3)
        return tf.nn.relu(x) if relu else x

    def apply_mlp(self, name, depth, x):
        for number in range(1, depth + 1):
            x = self.apply_dense(f"{name}_{number}", x)
        return x

    def group_points(self, indices, source_level, center_level, x):
        member_xyz = tf.gather(self.inputs[f"xyz{source_level}"], indices, batch_dims=1)
        offsets = member_xyz - self.inputs[f"xyz{center_level}"][:, :, None]
        return tf.concat([offsets, tf.gather(x, indices, batch_dims=1)], -1)

    def apply_abstraction(self, level, depth, x):
        groups = self.group_points(self.inputs[f"group{level}"], level - 1, level, x)
        return tf.reduce_max(self.apply_mlp(f"abstraction{level}", depth, groups), 2)

    def apply_propagation(self, level, depth, x, *skip_features):
        interpolated = interpolate_features(x, self.inputs[f"nearest{level}"], self.inputs[f"weights{level}"])
        return self.apply_mlp(f"propagation{level}", depth, tf.concat([interpolated, *skip_features], -1))

    def encode_orientation(self, name, level, x, axis_order, relu=True):
        groups = self.group_points(self.inputs[f"octants{level}"], level, level, x)
        cube = tf.reshape(groups, (*groups.shape[:2], 2, 2, 2, -1))
        remaining_axes = ["x", "y", "z"]
        for number, axis in enumerate(axis_order, 1):
            pairs = tf.concat(tf.unstack(cube, axis=2 + remaining_axes.index(axis)), -1)
            cube = self.apply_dense(f"{name}_{number}", pairs, relu or number < 3)
            remaining_axes.remove(axis)
        return cube

    def apply_head(self, x):
        return self.apply_linear("logits", self.apply_dense("head", x))

    def run_pointnet2(self, level0=None, *level1_extras):
        levels = [self.attributes if level0 is None else level0]
        for level in range(1, 5):
            levels.append(self.apply_abstraction(level, 3, levels[-1]))
        x = self.apply_propagation(4, 2, levels[4], levels[3])
        x = self.apply_propagation(3, 2, x, levels[2])
        x = self.apply_propagation(2, 2, x, levels[1], *level1_extras)
        return self.apply_head(self.apply_propagation(1, 3, x, levels[0]))

    def run_pointsift(self):
        def apply_branch(name, level, x):
            x = self.encode_orientation(f"{name}a", level, x, "zyx")
            return self.encode_orientation(f"{name}b", level, x, "zyx", relu=False)

        def apply_module(name, level, x):
            return self.apply_dense(f"{name}_4", self.encode_orientation(name, level, x, "zyx"))

        level0 = self.attributes
        level1 = self.apply_abstraction(1, 2, tf.nn.relu(tf.concat([apply_branch("residual0", 0, level0), level0], -1)))
        level2 = self.apply_abstraction(2, 2, tf.nn.relu(apply_branch("residual1", 1, level1) + level1))
        narrow = tf.nn.relu(apply_branch("residual2", 2, level2) + level2)
        wide = tf.nn.relu(apply_branch("residual3", 2, narrow) + self.apply_dense("shortcut", narrow))
        level3 = self.apply_abstraction(3, 2, self.apply_dense("join_encoder", tf.concat([narrow, wide], -1)))
        x = self.apply_propagation(3, 2, level3, level2)
        x = self.apply_dense("join2", tf.concat([apply_module(f"sift2{branch}", 2, x) for branch in "abc"], -1))
        first = apply_module("sift1a", 1, self.apply_propagation(2, 2, x, level1))
        x = self.apply_dense("join1", tf.concat([first, apply_module("sift1b", 1, first)], -1))
        return self.apply_head(apply_module("sift0", 0, self.apply_propagation(1, 3, x, level0)))

    def apply_local_head(self, points, centers, level0, keypoint_count):
        """Returns the (B, K, 3) keypoints of the offset head or of the weighting head."""
        centers, features = centers[:, :keypoint_count], self.apply_abstraction(1, 3, level0)[:, :keypoint_count]
        if self.network.options.keypoint_head == "offset":
            x = self.apply_mlp("keypoint_offsets", 2, features)
            return centers + 0.05 * tf.tanh(self.apply_dense("keypoint_offsets_3", x, relu=False))
        indices = self.inputs["group1"][:, :keypoint_count]
        members = tf.gather(points, indices, batch_dims=1)
        center_features = tf.repeat(features[:, :, None], indices.shape[2], 2)
        x = tf.concat([members - centers[:, :, None], tf.gather(level0, indices, batch_dims=1), center_features], -1)
        scores = self.apply_dense("keypoint_weights_3", self.apply_mlp("keypoint_weights", 2, x), relu=False)
        return tf.reduce_sum(tf.nn.softmax(scores, axis=2) * members, 2)

    def run_keypoint(self, keypoints=None):
        """The global head's (B, K, 3) `keypoints` are constants. Without them, a local head computes them."""
        centroid = self.inputs["xyz0"].mean(axis=1, keepdims=True)
        radius = np.linalg.norm(self.inputs["xyz0"] - centroid, axis=2).max(axis=1)[:, None, None]
        points, centers = ((self.inputs[name] - centroid) / radius for name in ("xyz0", "xyz1"))

        oriented = self.encode_orientation("orientation", 0, self.attributes, "xyz")
        level0 = tf.concat([oriented, self.attributes], -1)
        has_local_head = keypoints is None
        if has_local_head:
            keypoints = self.apply_local_head(points, centers, level0, self.network.options.num_keypoints)

        def encode_groups(name, source_points, queries, neighbor_count):
            indices, _ = find_nearest_neighbors(source_points, np.asarray(queries), neighbor_count)
            indices.sort(axis=2)
            members = tf.gather(source_points, indices, batch_dims=1).numpy()
            offsets = members - members.mean(axis=2, keepdims=True)
            if has_local_head and name == "detail":
                offsets = 10 * (members - queries[:, :, None])
            return members.mean(axis=2), tf.reduce_max(self.apply_mlp(name, 3, offsets), 2)

        centroids, detail = encode_groups("detail", points, keypoints, 32)
        _, pattern = encode_groups("pattern", centroids, centroids, 16)
        indices, squared_distances = find_nearest_neighbors(centroids, centers, 3)
        weights = (1 / squared_distances) / (1 / squared_distances).sum(axis=2, keepdims=True)
        fused = self.apply_mlp("fusion", 2, tf.concat([pattern, detail], -1))
        return self.run_pointnet2(level0, interpolate_features(fused, indices, weights))


def interpolate_features(x, indices, weights):
    return tf.reduce_sum(tf.gather(x, indices, batch_dims=1) * weights[..., None], 2)


def find_nearest_neighbors(points, queries, neighbor_count):
    """Returns (B, Q, neighbor_count) indices into `points`, and their squared distances."""
    squared_distances = np.square(queries[:, :, None] - points[:, None]).sum(axis=3)
    indices = squared_distances.argsort(axis=2, kind="stable")[..., :neighbor_count]
    return indices, np.take_along_axis(squared_distances, indices, 2)
