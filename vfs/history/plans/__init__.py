"""Change sets: working out what a merge, an approval, an undo or a restore does to a tree as it is now,
and applying that as one commit."""
