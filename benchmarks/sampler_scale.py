"""Time each sampler's draw of 256 addresses from 100 thousand and from 100 million steps.

No data is read, so this is the sampler's own cost. It needs about 3 GB of RAM.
"""

import statistics

import numpy as np
from timing import machine, microseconds

from rollstore import loaders
from rollstore.loaders.delivery.stream import Stream
from rollstore.loaders.samplers.base import Space
from rollstore.loaders.samplers.population import Population
from rollstore.loaders.samplers.window import Window

SIZES = (10**5, 10**8)
SAMPLERS = [
    loaders.Uniform(),
    loaders.ByEpisode("length"),
    loaders.Recency([1, 1, 1, 7]),
    loaders.Mixture([1]),
    loaders.Epoch(),
    loaders.Sweep(),
    loaders.Lanes(),
    loaders.VisitCount(),
    loaders.Prioritized(),
]


def drawer(sampler, steps):
    lengths = np.full(steps // 1000, 1000)
    population = Population(np.arange(len(lengths)), lengths, np.zeros_like(lengths), 1)
    window = Window(32).tiled() if sampler.tiles else Window(32)
    stream = Stream(sampler, Space(population, window, 256, seed=0), rank=0, world_size=1)
    return lambda: (stream.upcoming(0), stream.advance())


def main():
    print(f"{machine()}\n\n{'us a draw':16}{SIZES[0]:>14,}{SIZES[1]:>14,}{'ratio':>8}")
    for sampler in SAMPLERS:
        times = microseconds({steps: drawer(sampler, steps) for steps in SIZES}, 9, 256)
        small, large = map(statistics.median, times.values())
        print(f"{type(sampler).__name__:16}{small:14,.0f}{large:14,.0f}{large / small:8.1f}")


if __name__ == "__main__":
    main()
