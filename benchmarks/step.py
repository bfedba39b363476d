"""What fused.c gains over `torch.compile` and eager torch, on one thread.

    python benchmarks/step.py [--sizes 192x4 128x2] [--rounds 5]

The passes are the forward pass, the losses and the backward pass. A whole step adds the optimisers.
fused.c computes in float32. Torch does too, and also in bfloat16 if the processor has it.
The engines take turns, a step each, timed by CPU time. A round is one period of SOAP's refreshes.
Each step of the period gets its median over the rounds, and the figure is the mean of those.
"""

import argparse
import json
import time
from typing import Any

import numpy as np
import torch

from cluster.run.config import Config, load_config
from learner.soap import REFRESH_STEPS
from learner.torch_pass import has_bfloat16
from learner.training import Tensors, Trainer
from mancala.training.game import Kalah
from selfplay_common.seam import Layout

ENGINES = ["fused", "compiled", "eager"]
if has_bfloat16(torch.device("cpu")):
    ENGINES += ["compiled bfloat16", "eager bfloat16"]


class TimedTrainer(Trainer):
    def __init__(self, engine: str, layout: Layout, config: Config) -> None:
        super().__init__(layout, config.network, config.learner, config.seed)
        self._has_bfloat16, self.passes = engine.endswith("bfloat16"), 0.0
        if engine != "fused":
            self.network.fused_library = lambda: None
        if engine.startswith("compiled"):
            self.network._eager = torch.compile(
                self.network._eager, fullgraph=True, dynamic=False, options={"compile_threads": 1}
            )

    def _derive(self, batch: Tensors) -> None:
        began = time.process_time()
        super()._derive(batch)
        self.passes = time.process_time() - began

    def timed_step(self, batch: Tensors) -> tuple[float, float]:
        """The CPU seconds of the passes, and of the whole step."""
        began = time.process_time()
        self.step(batch, 0)
        return self.passes, time.process_time() - began


def random_batch(layout: Layout, rows: int) -> Tensors:
    """A step's time does not depend on the values."""
    return Tensors(
        torch.randn(rows, layout.inputs),
        {head.name: torch.rand(rows, head.size) / head.size for head in layout.heads},
        {head.name: torch.ones(rows, 1) for head in layout.heads},
    )


def case(size: str, rounds: int) -> dict[str, Any]:
    torch.compiler.reset()  # Or it would reach its limit of variants of one function.
    width, blocks = size.split("x")
    overrides = [f"network.width={width}", f"network.blocks={blocks}", "learner.device=cpu"]
    config = load_config("default", overrides)
    layout = Kalah(config.kalah).layout
    trainers = [TimedTrainer(engine, layout, config) for engine in ENGINES]
    if trainers[0].network.fused_library() is None:
        raise SystemExit("fused.c needs a C compiler, and a width that is a multiple of 16")
    batch, first_steps = random_batch(layout, config.learner.batch), {}
    for engine, trainer in zip(ENGINES, trainers, strict=True):
        began = time.perf_counter()
        trainer.step(batch, 0)
        first_steps[engine] = round(time.perf_counter() - began, 1)
        for _ in range(REFRESH_STEPS):  # SOAP does more in its first period.
            trainer.step(batch, 0)
    times = [[one.timed_step(batch) for one in trainers] for _ in range(rounds * REFRESH_STEPS)]
    means = np.median(np.reshape(times, (rounds, REFRESH_STEPS, len(ENGINES), 2)), axis=0).mean(0)
    passes, steps = (dict(zip(ENGINES, part, strict=True)) for part in (1e3 * means.T).round(1))
    return {
        "network": size,
        "batch": config.learner.batch,
        "passes_ms": passes,
        "step_ms": steps,
        "first_step_seconds": first_steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["192x4", "128x2"], help="WIDTHxBLOCKS")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for size in options.sizes:
        print(json.dumps(case(size, options.rounds)), flush=True)


if __name__ == "__main__":
    main()
