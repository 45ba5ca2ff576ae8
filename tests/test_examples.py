from tests.support import ROOT, python


def test_the_demo_logs_are_read_whole_and_the_loss_falls(work):
    assert python(ROOT / "examples/make_logs.py", work.logs).returncode == 0
    summary = work.ingest()
    assert (len(work.store), summary["quarantine"]) == (120, [])
    assert summary["rows"]["absorbing"] > 0
    assert work.column("return") == work.column("length")  # CartPole pays 1 for each real step.
    assert set(work.column("ending")) == {"terminated", "truncated"}

    result = python(ROOT / "examples/train_bc.py", work.path)
    assert result.returncode == 0, result.stderr
    losses = [float(line.split()[-1]) for line in result.stdout.splitlines()]
    assert losses[-1] < 0.85 * losses[0]
