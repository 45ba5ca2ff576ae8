from rollstore import progress


def test_off_a_terminal_only_long_work_prints_lines(capsys, monkeypatch):
    with progress.metering(lines=True) as meter:
        meter.begin("Reading", 4)
        meter.advance(1)
        monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
        meter.advance(2)
    assert capsys.readouterr() == ("", "Reading: 75%\n")
