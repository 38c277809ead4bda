"""Scalar random draws. A scene needs thousands, and `random.Random` makes each several times faster than NumPy."""

import math
import random
from collections.abc import Mapping


class Sampler(random.Random):
    """`random.Random` with the further distributions that the scene generator uses."""

    def draw_bool(self, probability: float) -> bool:
        return self.random() < probability

    def draw_sign(self) -> int:
        return self.choice((-1, 1))

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def draw_count(self, mean: float) -> int:
        """Returns an integer between 0 and about twice `mean`, whose expectation is `mean`."""
        return int(self.uniform(0, 2 * mean) + self.random())

    def draw_key[Key](self, weights: Mapping[Key, float]) -> Key:
        """Returns a key of `weights`, with a probability proportional to its value."""
        return self.choices(list(weights), list(weights.values()))[0]
