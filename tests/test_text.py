from rollstore.text import visible


def test_what_could_steer_a_terminal_or_hide_text_is_spelled_out():
    assert visible("é\x1b[2J\u202e\x85\n") == r"é\x1b[2J\u202e\x85\n"
    assert visible("a\n\tb", keep="\n") == "a\n\\tb"
