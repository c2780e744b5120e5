"""The checks of `mountctl doctor`: of this machine, and of the servers that it uses.

They set nothing up, and change nothing.
"""
