"""The parts of indexed grep that know nothing of the workspace.

A file's signature rules it out cheaply, and the real grep reads the files that are left.
"""
