"""The progress bar of a training run."""

import sys
from typing import override

from tqdm import tqdm

from pointseg.training.callbacks.base import Callback, StepResult
from pointseg.training.state import TrainingState


class ProgressBar(Callback):
    """Prints `headline`, then shows the consumed fraction of the budget on standard error."""

    def __init__(self, headline: str) -> None:
        self._headline = headline

    @override
    def on_train_begin(self, state: TrainingState) -> None:
        tqdm.write(self._headline)
        self._bar = tqdm(
            total=1.0,
            initial=state.fraction_done,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 30,
            smoothing=0.05,
        )

    @override
    def on_step_end(self, state: TrainingState, result: StepResult) -> None:
        self._bar.set_postfix_str(f"epoch {state.progress.epoch}, loss {result.loss:.3f}", refresh=False)
        self._bar.update(state.fraction_done - self._bar.n)

    @override
    def on_train_end(self, state: TrainingState) -> None:
        if state.is_finished():
            self._bar.update(1 - self._bar.n)
        self._bar.close()
