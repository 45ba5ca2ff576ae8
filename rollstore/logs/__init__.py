"""Reading logs: from bytes to checked episodes. Nothing here knows of stores.

`containers` decode a file into a tree of dicts, lists and arrays. `layouts` find the steps in the
tree and lay them end to end as tapes. `cutting` divides each tape into episodes, and `checks`
decide which of those may be stored.
"""
