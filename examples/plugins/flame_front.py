"""A plugin with the scope "global": marks where the fuel burns, and finds how hot it is there."""

import numpy as np

import offramp


def analyse(step: offramp.PluginStep, share: float = 0.5) -> None:
    blocks = step.blocks("heat_release")
    peak = step.reduce(max((block.lease().max() for block in blocks), default=np.nan), "max")
    sums = np.zeros(2)
    for block, temperature in zip(blocks, step.blocks("temperature"), strict=True):
        is_burning = block.lease() >= share * peak
        step.publish("flame_front", is_burning.astype(np.uint8), like=block)
        sums += temperature.lease()[is_burning].sum(), is_burning.sum()
    total, count = step.reduce(sums)
    step.publish("flame_temperature", total / count, units="K")
