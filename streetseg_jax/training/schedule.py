"""The learning rate and the length of a run, which a time budget may change as it goes.

This runs on the host, and the step takes the rate as an argument. An Optax schedule would be
compiled into the step with its length, so each change of length would cost a compilation.
"""

import collections
import dataclasses
import math

from streetseg_jax.settings import Optimizer
from streetseg_jax.storage.card import Plan


def share_done(plan: Plan, step: int, short: int = 0) -> float:
    """From 0 at step 0 to 1 at `short` of the last, without a jump where the length changed."""
    share, start = 0.0, 0
    for until, steps in (*plan.earlier, (step, plan.steps)):
        share += (1 - share) * (min(step, until) - start) / max(steps - short - start, 1)
        if step <= until:
            break
        start = until
    return share


def learning_rate(settings: Optimizer, plan: Plan, step: int) -> float:
    """Linear warm-up, then a cosine to `final_rate` of the peak, or regular tenfold drops."""
    first_length = plan.earlier[0][1] if plan.earlier else plan.steps
    peak = settings.learning_rate * min(1.0, (step + 1) / max(settings.warmup * first_length, 1))
    if settings.drop_every:
        return peak * 0.1 ** (step // settings.drop_every)
    cosine = (1 + math.cos(math.pi * share_done(plan, step, short=1))) / 2
    return peak * (settings.final_rate + (1 - settings.final_rate) * cosine)


def validates(plan: Plan, count: int, step: int) -> bool:
    """Whether this step completes one of `count` equal parts of the run."""
    before, after = (int(count * share_done(plan, n) + 1e-9) for n in (step - 1, step))
    return after > before


class Budget:
    """Keeps a run's length at what fits in its seconds, by the pace of the last tenth of them."""

    def __init__(self, seconds: float, reached: int = 0) -> None:
        """Steps up to `reached` were taken before, and are replayed as they were planned then."""
        self._seconds, self._reached = seconds, reached
        self._marks: collections.deque[tuple[int, float]] = collections.deque()

    def steps_that_fit(self, plan: Plan, step: int, seconds: float) -> int:
        """After `step` steps in `seconds`. Small errors leave the length as it is."""
        marks, window = self._marks, self._seconds / 10
        marks.append((step, seconds))
        while len(marks) > 2 and seconds - marks[1][1] > window:
            marks.popleft()
        is_replay = step <= max([self._reached, *(until for until, _ in plan.earlier)])
        if is_replay or step >= plan.steps or seconds - marks[0][1] < window / 2:
            return plan.steps
        pace = (seconds - marks[0][1]) / (step - marks[0][0])
        error = seconds + (plan.steps - step) * pace - self._seconds
        if abs(error) < 0.02 * self._seconds + 0.05 * (self._seconds - seconds):
            return plan.steps
        return step + max(1, round((self._seconds - seconds) / pace))


def with_length(plan: Plan, step: int, steps: int) -> Plan:
    return dataclasses.replace(plan, steps=steps, earlier=(*plan.earlier, (step, plan.steps)))
