"""Encoded frames: reading them from pictures and videos, and decoding them.

From a log to a store, a camera is an array with a `Frame` in each row, so it is cut, joined and
copied like any other field. Pixels are made only when someone asks for them. PyAV and simplejpeg
are imported where they are used.
"""
