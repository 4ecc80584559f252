"""The kinds of model, each in a folder, behind the interface in `base.py`."""
