"""A file's bytes as passages: pieces small enough to embed, each with its lines and its heading.

Everything here blocks, is safe to call from any thread, and touches nothing but the bytes that it is given.
"""
