"""Rounding changes a label only where two classes nearly tie. Those images are answered in fp32."""

import numpy as np

# How many times the usual error of a lead a safe lead is.
_SAFETY = 3


def close_calls(logits: np.ndarray, least_lead: float) -> np.ndarray:
    """The rows whose best class leads by less than `least_lead`. With 0 there are none."""
    if not least_lead:
        return np.empty(0, int)
    runner_up, best = np.partition(logits, -2)[:, -2:].T
    return np.flatnonzero(~(best - runner_up >= least_lead))


def safe_lead(logits: np.ndarray, exact: np.ndarray) -> float:
    """From the same images' logits in lower precision and in fp32."""
    errors = np.take_along_axis(logits - exact, np.argsort(exact)[:, -2:], 1)
    return _SAFETY * float(np.sqrt(np.mean(np.diff(errors) ** 2)))
