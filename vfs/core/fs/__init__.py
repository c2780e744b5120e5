"""Names and open files: the namespace, its kinds of node, handles, and operations by path."""
