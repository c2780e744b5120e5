"""Builds the libfuse hook, whose flags come from pkg-config. All else is in pyproject.toml."""

import shlex
import subprocess

from setuptools import Extension, setup


def libfuse_flags(kind: str) -> list[str]:
    try:
        return shlex.split(subprocess.check_output(["pkg-config", kind, "fuse3"], text=True))
    except (OSError, subprocess.CalledProcessError):
        raise SystemExit(
            "libfuse 3 was not found: install pkg-config and libfuse3-dev, or use ./run, which does."
        ) from None


# A plain shared library for ctypes, not a Python module.
hook = Extension(
    "vfs.fuse._hook",
    ["vfs/fuse/hook.c"],
    extra_compile_args=libfuse_flags("--cflags"),
    # The hook may reach libfuse only through dlsym, and Ubuntu's linker would then drop the dependency.
    extra_link_args=["-Wl,--no-as-needed", *libfuse_flags("--libs"), "-ldl"],
)
setup(ext_modules=[hook])
