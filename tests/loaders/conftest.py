import pytest
import torch


@pytest.fixture(autouse=True, scope="package")
def _one_thread():
    """Torch's threads stall while the other test process has a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
