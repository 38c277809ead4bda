"""Times PointNet's segmentation network in PyTorch, on random data.

Prints JSON: the median milliseconds per block of 4096 points, for a training step of 24 blocks and for inference on
one block. Needs torch; --compile also needs a C++ compiler.
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

BATCH_SIZE = 24
POINTS_PER_BLOCK = 4096
CHANNEL_COUNT = 9
CLASS_COUNT = 13


def build_mlp(*widths: int) -> nn.Sequential:
    """Builds a linear, batch normalisation and ReLU layer for each consecutive pair of `widths`."""
    layers: list[nn.Module] = []
    for input_width, output_width in itertools.pairwise(widths):
        layers += [nn.Linear(input_width, output_width), nn.BatchNorm1d(output_width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class PointNet(nn.Module):  # type: ignore[misc]
    """The original's S3DIS network, which has no T-Nets."""

    def __init__(self) -> None:
        super().__init__()
        self.point_mlp = build_mlp(CHANNEL_COUNT, 64, 64, 64, 128, 1024)
        self.global_mlp = build_mlp(1024, 256, 128)
        self.head = nn.Sequential(build_mlp(1152, 512, 256), nn.Dropout(0.3), nn.Linear(256, CLASS_COUNT))

    def forward(self, blocks: torch.Tensor) -> torch.Tensor:
        """Maps (B, N, 9) `blocks` to (B * N, 13) logits."""
        block_count = len(blocks)
        point_features = self.point_mlp(blocks.reshape(-1, CHANNEL_COUNT)).view(block_count, POINTS_PER_BLOCK, -1)
        global_features = self.global_mlp(point_features.max(1)[0])[:, None].expand(-1, POINTS_PER_BLOCK, -1)
        return self.head(torch.cat([point_features, global_features], -1).view(block_count * POINTS_PER_BLOCK, -1))


def measure_median_ms(function: Callable[[], object], run_count: int) -> float:
    """Returns the median wall time of `run_count` calls of `function`, after one warm-up call."""
    function()
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="Use torch.compile.")
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16", help="Default: bfloat16.")
    arguments = parser.parse_args()

    model = PointNet()
    optimizer = torch.optim.Adam(model.parameters())
    compute_logits = torch.compile(model) if arguments.compile else model
    autocast = torch.autocast("cpu", enabled=arguments.precision == "bfloat16")
    blocks = torch.rand(BATCH_SIZE, POINTS_PER_BLOCK, CHANNEL_COUNT)
    labels = torch.randint(CLASS_COUNT, (BATCH_SIZE * POINTS_PER_BLOCK,))

    def run_training_step() -> None:
        with autocast:
            loss = nn.functional.cross_entropy(compute_logits(blocks), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    training_ms = measure_median_ms(run_training_step, run_count=5) / BATCH_SIZE
    model.eval()
    with torch.inference_mode(), autocast:
        inference_ms = measure_median_ms(lambda: compute_logits(blocks[:1]), run_count=30)
    print(json.dumps({"train_ms_per_block": round(training_ms, 1), "infer_ms_per_block": round(inference_ms, 1)}))


if __name__ == "__main__":
    main()
