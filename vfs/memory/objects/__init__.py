"""The business objects that /ONTOLOGY.yaml names.

Each is a record or a row, read when it is asked for and through the caller's view. Nothing is kept.
"""
