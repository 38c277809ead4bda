"""This process's rank among the workers of a run. Importing this module does not load TensorFlow."""

import json
import os
import re
from typing import NamedTuple

from pointseg.utils.errors import InputError

_JOB_NAMES = ("chief", "worker")  # In rank order.
_EXAMPLE_CONFIG = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class WorkerRank(NamedTuple):
    rank: int = 0
    worker_count: int = 1

    @property
    def is_chief(self) -> bool:
        """The chief schedules the steps, validates and saves."""
        return self.rank == 0

    @classmethod
    def from_environment(cls) -> WorkerRank:
        """Parses `TF_CONFIG`. Without it, this process is the only worker."""
        text = os.environ.get("TF_CONFIG") or "{}"
        try:
            if not (config := json.loads(text)):
                return cls()
            jobs = dict(config["cluster"])
            tasks = [(name, index) for name in _JOB_NAMES for index in range(len(jobs.get(name, ())))]
            addresses = {address for job in jobs.values() for address in job if re.fullmatch(r".+:\d+", address)}
            if len(addresses) != len(tasks) or jobs.keys() - _JOB_NAMES:
                raise InputError(
                    f"TF_CONFIG: the cluster must list only workers and a chief, each with a distinct host:port; "
                    f"received {jobs}"
                )
            return cls(tasks.index((config["task"]["type"], int(config["task"]["index"]))), len(tasks))
        except ValueError, KeyError, TypeError:
            raise InputError(
                f"TF_CONFIG: must name a task of its cluster, as in {_EXAMPLE_CONFIG}; received {text!r}"
            ) from None
