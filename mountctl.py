"""The `mountctl` command."""

from vfs.cli import main

if __name__ == "__main__":
    main()
