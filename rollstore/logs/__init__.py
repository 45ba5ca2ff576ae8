"""Reading logs: from bytes to checked episodes. Nothing here knows of stores.

containers -> layouts -> cutting -> checks
"""
