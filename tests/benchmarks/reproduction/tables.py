"""Laying results out in Markdown."""

import numpy as np

VARIANTS = ["fqi", "fqi-mask", "safe-fqi", "safe-fqi-mask"]


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def spread(values, digits=3):
    """Return the mean over trials, with the standard deviation in brackets."""
    return f"{np.mean(values):.{digits}f} ({np.std(values, ddof=len(values) > 1):.{digits}f})"


def raw_weight(kernel, feature):
    """Return a feature's weight per unit of its own, as the thesis reports it."""
    at = kernel.arrays["features"].tolist().index(feature)
    return kernel.arrays["weights"][at] / kernel.arrays["scale"][at]


def score(kernel, name):
    return kernel.header.summary["learn_kernel"][name]
