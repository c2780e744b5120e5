"""What `mountctl status` and `mountctl doctor` find out: of this machine, and of the servers that it uses.

They set nothing up, and change nothing.
"""
