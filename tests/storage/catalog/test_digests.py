"""docs/format.md defines digests and splits. They are worked out here again, from its words."""

import struct

import numpy as np
import xxhash

from rollstore.episode import Episodes
from rollstore.storage.catalog.digests import digests


def test_digest_and_split_follow_the_specification(work):
    log = {"obs": np.float32([1, 2, 3]), "note": ["a", "é"], "truncated": [False, True]}
    signature = (
        '{"fields":{"note":{"dtype":"string","shape":[]},'
        '"observation":{"dtype":"float32","shape":[]},'
        '"terminated":{"dtype":"bool","shape":[]},'
        '"truncated":{"dtype":"bool","shape":[]}},"finals":["observation"]}'
    )
    values = struct.pack("<QQ1sQ2s2f4?f", 2, 1, b"a", 2, "é".encode(), 1, 2, 0, 0, 0, 1, 3)
    digest = xxhash.xxh3_128_digest(signature.encode() + values)
    for salt in "abcdef":
        work.read(log, f'[split]\nval = 0.5\nsalt = "{salt}"')
        point = xxhash.xxh3_64_intdigest(salt.encode() + digest[:8]) / 2**64
        assert work.column("digest") == [digest.hex()]
        assert work.column("split") == ["train" if point < 0.5 else "val"]


def test_many_short_episodes_hash_as_each_does_alone():
    lengths = np.tile([2, 3], 40)
    steps = np.arange(lengths.sum())
    data = {"observation": np.stack([steps, -steps], 1).astype("f4"), "terminated": steps % 2 == 0}
    episodes = Episodes(lengths, data, {"observation": data["observation"][:80] + 1})
    alone = [digests(episodes.where(np.arange(80) == number))[0] for number in range(80)]
    assert digests(episodes) == alone
    assert digests(episodes.where(lengths == 2)) == alone[::2]
