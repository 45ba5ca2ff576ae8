"""The loop of online learning: uniform draws from one buffer that changes between batches."""

from typing import Any

import numpy as np

from rollstore.loaders.batch import Batch
from rollstore.loaders.compiling import compiled, random_below, random_bits
from rollstore.loaders.delivery.reader import Reader
from rollstore.loaders.delivery.stream import Stream, first_serial
from rollstore.loaders.delivery.transfer import Courier
from rollstore.loaders.kernels import bisect
from rollstore.loaders.replay.buffer import ReplayBuffer, contents_of
from rollstore.loaders.replay.contents import BufferContents
from rollstore.loaders.replay.view import LiveView
from rollstore.loaders.samplers.uniform import key_for


class LiveBatches:
    """Draws what `Uniform` would, straight from the buffer's own table of episodes.

    Following a change in the usual way copies that table and binds the sampler afresh, which takes
    several times as long as a batch of single steps.
    """

    def __init__(
        self, buffer: ReplayBuffer, stream: Stream, reader: Reader, courier: Courier
    ) -> None:
        self._buffer, self._stream, self._reader, self._courier = buffer, stream, reader, courier
        window = stream.space.window
        assert window.length is not None
        self._before, self._slack = window.before, window.before + window.after - window.length + 1
        self._episode, self._start = np.empty((2, stream.space.batch_size), np.int64)
        self._planned_for: tuple[BufferContents, int, int] | None = None

    def draw(self) -> bool:
        """Draw the next batch's addresses, if that can be done here. Needs the buffer's lock."""
        contents, stream = contents_of(self._buffer), self._stream
        if self._planned_for != (now := (contents, contents.generation, stream.epoch)):
            view = LiveView.of(contents)
            self._flat = None if view is None else self._reader.flat_reader(view, {})
            self._lengths = contents.episode_table.columns().length
            self._key, self._planned_for = key_for(stream.space.seed, stream.epoch), now
        table, episode, start = contents.episode_table, self._episode, self._start
        first = stream.batch * len(episode)
        return self._flat is not None and _draw(
            self._lengths, table.counts, self._slack, self._before, self._key, first, episode, start
        )

    def take(self) -> Batch | None:
        """The next batch, or None if it must be read in the usual way. Needs the buffer's lock."""
        if not self.draw():
            return None
        assert self._flat is not None
        stream, episode, start = self._stream, self._episode, self._start
        serial = first_serial(stream.epoch) + stream.batch * len(episode)
        batch = self._courier.prepare_flat(self._flat, serial, episode, start, None)()
        stream.advance()
        return batch


@compiled
def _draw(
    lengths: Any,
    counts: Any,
    slack: int,
    before: int,
    key: Any,
    first: int,
    episode: Any,
    start: Any,
) -> bool:
    """Write the addresses that are numbered from `first`. Returns whether there is any window."""
    head, tail = counts[0].head, counts[0].tail
    firsts, total = np.empty(tail - head, np.int64), 0
    for i in range(len(firsts)):
        firsts[i], length = total, lengths[head + i]
        total += max(length + slack, 0) * (length > 0)
    if not total:
        return False
    for i in range(len(start)):
        start[i] = random_below(random_bits(key, first + i), total)
    bisect(firsts, start, episode)
    for i in range(len(start)):
        start[i] -= firsts[episode[i]] + before
        episode[i] += head
    return True
