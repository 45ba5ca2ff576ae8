import bz2
import collections
import copyreg
import dataclasses
import datetime
import gc
import gzip
import io
import lzma
import os
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollstore.errors import SourceError
from rollstore.logs.containers.pickle import inert
from rollstore.logs.containers.pickle.frames import is_all_frames
from rollstore.logs.containers.pickle.load import load_appended, load_pickle
from rollstore.logs.tree import Opaque
from tests.support import assert_identical, episode, episodes


def load(data):
    return load_pickle(io.BytesIO(data), len(data))


def load_file(data):
    return load_appended(io.BufferedReader(io.BytesIO(data)), len(data))


def framed(opcodes):
    return b"\x80\x04\x95" + len(opcodes).to_bytes(8, "little") + opcodes


def roundtrip(value, protocol=5):
    [tree] = load_file(pickle.dumps(value, protocol))
    return tree


class Call:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


@dataclasses.dataclass
class Trajectory:
    obs: np.ndarray
    acts: np.ndarray


@dataclasses.dataclass(slots=True)
class SlottedTrajectory:
    obs: np.ndarray
    acts: np.ndarray


class AttrDict(dict):
    pass


@given(
    values=arrays.arrays(
        arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0),
    ),
    protocol=st.integers(0, 5),
    data=st.data(),
)
def test_arrays_come_out_as_numpy_itself_reads_them(values, protocol, data):
    values = values.transpose(data.draw(st.permutations(range(values.ndim))))
    native = values.dtype.newbyteorder("=")
    assert_identical(roundtrip(values, protocol).astype(native), values.astype(native))


@pytest.mark.parametrize("protocol", range(6))
def test_containers_objects_and_scalars_become_plain_data(protocol):
    value = {
        "ordered": collections.OrderedDict(a=np.float32(1.5)),
        "default": collections.defaultdict(list, b=[np.int64(2)]),
        "deque": collections.deque([1, 2], maxlen=5),
        "subclass": AttrDict(c=b"\xff"),
        "object": Trajectory(1, 2),
        "boxed": np.array([{"d": 3}, None]),
        np.str_("text"): np.array(["é"]),
        "structured": np.array([(1, [2, 3])], [("x", "i2"), ("y", "f4", 2)]),
    }
    tree = roundtrip(value, protocol)
    assert tree.pop("boxed").tolist() == [{"d": 3}, None]
    assert tree.pop("text").tolist() == ["é"]
    assert tree.pop("structured")["y"].tolist() == [[2, 3]]
    assert tree == {
        "ordered": {"a": 1.5},
        "default": {"b": [2]},
        "deque": [1, 2],
        "subclass": {"c": b"\xff"},
        "object": {"obs": 1, "acts": 2},
    }


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_is_recognised_without_an_extension(work, protocol):
    work.read(pickle.dumps(episodes(3, 4), protocol), name="log")
    assert work.column("length") == [3, 4]


@pytest.mark.parametrize("wrapper", [gzip, bz2, lzma])
def test_compressed_pickles(work, wrapper):
    work.read(wrapper.compress(pickle.dumps(episodes(3, 4))))
    assert work.column("length") == [3, 4]


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: [one]])
def test_appended_pickles_are_all_read(work, wrap):
    work.read(b"".join(pickle.dumps(wrap(one)) for one in episodes(3, 4, 5)))
    assert work.column("length") == [3, 4, 5]


def test_a_python_2_pickle_with_numpy_1_names(work):
    def array(values):  # Python 2 wrote the data as a `str`, which is opcode U.
        return (
            b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
            b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R"
            b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
            b"\x89U\x08" + np.float32(values).tobytes() + b"tb"
        )

    [found] = work.read(b"\x80\x02}(U\x03obs%bU\x04acts%bu." % (array([-1, 2]), array([3, -4])))
    assert_identical(found["observation"], np.float32([-1, 2]))
    assert_identical(found["action"], np.float32([3, -4]))


@pytest.mark.parametrize("kind", [Trajectory, SlottedTrajectory])
def test_objects_load_without_their_package(work, kind):
    one = episode(0, 3)
    data = pickle.dumps([kind(one["observations"], one["actions"])], 2)
    [found] = work.read(data.replace(__name__.encode(), b"a_package_that_is_not_installed"))
    assert_identical(found["action"], one["actions"])


@pytest.mark.parametrize("name", ["log.pkl", "log.npz"])
def test_code_in_a_log_is_never_run(work, name):
    marker = work.folder / "marker"
    work.read({**episode(0, 3), "extra": np.array([Call(os.mkdir, (str(marker),))] * 3)}, name=name)
    assert not marker.exists()
    assert work.column("length") == [3]
    assert "'extra' was not stored" in work.warnings


def test_a_module_that_a_pickle_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "importable.py").write_text("thing = list")
    monkeypatch.syspath_prepend(tmp_path)
    assert load(b"cimportable\nthing\n)R.") == Opaque("a importable.thing object")
    assert "importable" not in sys.modules


def test_raw_bytes_never_become_object_pointers():
    assert isinstance(roundtrip(Call(np.ndarray, ((1,), np.dtype(object), b"A" * 8))), Opaque)
    make, arguments, _ = np.zeros(1).__reduce__()
    made = roundtrip(Call(make, arguments, (1, (8,), np.dtype(object), False, b"A" * 8)))
    assert made.tolist() == [ord("A")] * 8


def test_an_array_that_claims_more_than_it_holds_is_refused():
    make, arguments, _ = np.zeros(1).__reduce__()
    with pytest.raises(SourceError, match="has 8 bytes"):
        roundtrip(Call(make, arguments, (1, (10**12,), np.dtype("f8"), False, bytes(8))))


def test_cycles_and_foreign_objects_are_left_out(work):
    log = {**episode(0, 3), "date": datetime.date(2020, 1, 1)}
    log["itself"] = log
    work.read(log)
    assert "'date' was not stored: it holds a datetime.date object" in work.warnings
    assert "'itself' was not stored" in work.warnings


@given(data=st.data())
def test_a_truncated_pickle_is_refused(fresh, data):
    whole = pickle.dumps(episodes(3, 4))
    assert "truncated" in fresh().refusal(whole[: data.draw(st.integers(2, len(whole) - 1))])


@pytest.mark.parametrize("protocol", range(6))
def test_long_arrays_and_long_text(protocol):
    values = np.random.default_rng(0).random(300_000)
    texts = ["é" * 1_500_000, "é" * 1_500_000 + "語"]
    found, *others = roundtrip([values, *texts], protocol)
    assert_identical(found, values)
    assert others == texts


def test_appended_lists_of_steps_stay_separate_episodes(work):
    steps = [{"obs": np.full(3, t), "action": t} for t in range(5)]
    work.read(pickle.dumps(steps[:2]) + pickle.dumps(steps[2:]))
    assert work.column("length") == [2, 3]


@pytest.mark.parametrize("protocol", [4, 5])
def test_small_values_need_no_unpickler_in_python(monkeypatch, protocol):
    monkeypatch.setattr(inert.InertUnpickler, "load", None)
    steps = [(np.full(n % 90, n), "é" * (n % 200), 2**70, n / 2) for n in range(1000)]
    first, second = load_file(pickle.dumps(steps, protocol) + pickle.dumps(None, protocol))
    np.testing.assert_equal(first, steps)
    assert second is None


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(framed(b"]r\xff\xff\xff\x7f."), id="a memo index"),
        pytest.param(b"\x80\x04]r\xff\xff\xff\x7f.", id="a memo index outside a frame"),
        pytest.param(framed(b"B\xff\xff\xff\x7f."), id="bytes beyond the frame"),
        pytest.param(framed(b"\x96" + b"\xff" * 7 + b"\x00."), id="a bytearray beyond it"),
        pytest.param(framed(b"C\x03a") + b"NN.", id="short bytes beyond it"),
        pytest.param(framed(b"NJ\x00") + b"NNN.", id="a number beyond it"),
        pytest.param(framed(b"N.N."), id="a stop inside it"),
        pytest.param(framed(b"NN.")[:-1], id="a short frame"),
        pytest.param(b"\x80\x04\x95" + b"\xff" * 8, id="a huge frame"),
        pytest.param(framed(b"\x82\x01."), id="an extension"),
    ],
)
def test_the_unpickler_in_c_is_kept_from_what_it_does_not_bound(data):
    assert is_all_frames(io.BytesIO(framed(b"]\x94.")))
    assert not is_all_frames(io.BytesIO(data))


def test_an_extension_code_gives_no_real_object(monkeypatch, tmp_path):
    monkeypatch.setitem(copyreg._extension_cache, 1, os.mkdir)
    path = bytes(tmp_path / "marker")
    [tree] = load_file(framed(b"\x82\x01C%c%b\x85R." % (len(path), path)))
    assert isinstance(tree, Opaque)
    assert not os.path.exists(path)


def test_the_records_of_a_pickle_go_without_the_garbage_collector():
    def records():
        return sum(issubclass(type(each), inert.Record) for each in gc.get_objects())

    gc.disable()
    try:
        before = records()
        roundtrip([np.zeros(2) for _ in range(10)])
        assert records() == before
    finally:
        gc.enable()
