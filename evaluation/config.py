"""The settings of an evaluation."""

import dataclasses

from pointseg.utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    """Each field is the flag of the same name in evaluate.py."""

    protocol: str = "all_points"
    repeats: int = 1
    seed: int = 0
    num_point: int | None = None  # None: the model's default.
    batch_size: int = 1
    votes: int | None = None  # None: chosen by the size of each cloud.
    no_clutter: bool = False
    held_out: bool = False
    visu: bool = False
    views: bool = True
    gpu: int = 0
    precision: str = "auto"
    merge_codes: tuple[tuple[int, int], ...] = ()  # Pairs of a code and its replacement.
    disagreements: bool = False

    def __post_init__(self) -> None:
        if self.repeats > 1 and self.protocol != "sampled":
            raise InputError(f"--repeats={self.repeats} needs --protocol=sampled; {self.protocol} is deterministic")
