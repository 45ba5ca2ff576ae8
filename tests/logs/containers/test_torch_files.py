import os

import numpy as np
import pytest
import torch

from tests.logs.containers.test_pickles import Call
from tests.support import assert_identical, python

formats = pytest.mark.parametrize("zipped", [True, False])


def save(work, log, zipped=True, name="log.pt"):
    torch.save(log, work.logs / name, _use_new_zipfile_serialization=zipped)


@formats
def test_views_parameters_and_dtypes(work, zipped):
    base = torch.arange(48).reshape(4, 12)
    saves_uint16 = zipped and torch.__version__ >= "2.6"
    log = {
        "obs": base.T[3:7, 1:],
        "actions": base[:, 5],
        "expanded": torch.ones(1, 2).expand(4, 2),
        "parameter": torch.nn.Parameter(torch.rand(4)),
        **{str(dtype)[6:]: base[:, 0].to(dtype) for dtype in (torch.bool, torch.half, torch.int8)},
        **({"uint16": base[:, 0].to(torch.uint16)} if saves_uint16 else {}),
    }
    save(work, {**log, "brain": torch.ones(4, dtype=torch.bfloat16)}, zipped)
    work.summary = work.ingest()
    found = work.store.read(0)
    for key, tensor in log.items():
        name = {"obs": "observation", "actions": "action"}.get(key, key)
        assert_identical(found[name], tensor.detach().numpy())
    assert "'brain' was not stored: it holds bfloat16" in work.warnings


@formats
def test_code_is_never_run_and_torch_is_never_imported(work, zipped):
    marker = work.folder / "marker"
    inner = Call(torch.storage._load_from_bytes, (b"",))
    save(work, {"obs": torch.ones(3), "extra": Call(os.mkdir, (str(marker),))}, zipped)
    save(work, {"obs": torch.ones(4), "extra": inner}, zipped, "other.pt")
    script = (
        "import rollstore, sys; rollstore.ingest('logs', 'store'); print('torch' in sys.modules)"
    )
    assert python("-c", script, cwd=work.folder).stdout == "False\n"
    assert work.column("length") == [3]
    assert not marker.exists()


def test_a_file_for_each_episode_as_iris_and_diamond_write(work):
    last, steps = torch.tensor([0, 0, 1]), {"obs": torch.rand(3, 3, 4, 4), "act": torch.arange(3)}
    save(work, {**steps, "end": 0 * last, "trunc": last.byte(), "info": {}}, name="0.pt")
    save(
        work, {**steps, "ends": last, "mask_padding": torch.ones(3, dtype=torch.bool)}, name="1.pt"
    )
    work.ingest()
    assert (work.column("length"), work.column("ending")) == ([3, 3], ["truncated", "done"])


@formats
def test_weights_are_refused(work, zipped):
    save(work, torch.nn.Linear(2, 2).state_dict(), zipped)
    assert "model weights" in work.refusal((work.logs / "log.pt").read_bytes(), name="log.pt")


def test_a_tensor_cannot_reach_beyond_its_storage(work):
    rebuild, (storage, _, _, _, *rest) = torch.ones(4).__reduce_ex__(2)
    save(work, {"obs": Call(rebuild, (storage, 0, (4,), (np.int64(1 << 20).item(),), *rest))})
    assert "outside its storage" in work.refusal((work.logs / "log.pt").read_bytes(), name="log.pt")
