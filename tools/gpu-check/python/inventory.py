"""Runs job.py's steps, and then prints as JSON what a chroot or a container needs to run them too."""

import ctypes
import json
import os
import sys
from typing import Any, List

import job

# These hold the driver and all else, so only Python's own directories under them are mounted.
SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")
INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")


class SharedObject(ctypes.Structure):
    """The start of struct dl_phdr_info."""

    _fields_ = [("address", ctypes.c_void_p), ("name", ctypes.c_char_p)]


def loaded_libraries() -> List[str]:
    """Returns the paths by which the loader found them. /proc/self/maps has them only with their links resolved."""
    names: List[str] = []

    def visit(info: Any, _size: int, _data: int) -> int:
        names.append(os.fsdecode(info.contents.name or b""))
        return 0

    visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(SharedObject), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.CDLL(None).dl_iterate_phdr(visitor(visit), None)
    return [os.path.normpath(name) for name in names if os.path.isabs(name)]


def is_under(path: str, directories: List[str]) -> bool:
    return any(path.startswith(directory + "/") for directory in directories)


def python_directories() -> List[str]:
    # The first entry of sys.path is this script's directory.
    named = [os.path.abspath(path) for path in (sys.prefix, sys.base_prefix, *sys.path[1:]) if os.path.isdir(path)]
    found = sorted({*named, *map(os.path.realpath, named)}.difference(SYSTEM_PREFIXES))
    return [path for path in found if not is_under(path, found)]


def first_outside(path: str, directories: List[str]) -> str:
    """Follows links until they leave the directories, as that of a virtual environment's interpreter does."""
    while is_under(path, directories) and os.path.islink(path):
        path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    return path


def main() -> None:
    job.main(["info", "take=1%", "work"])
    directories = python_directories()
    needed = {first_outside(path, directories) for path in (sys.executable, *loaded_libraries())}
    inventory = {
        "interpreter": sys.executable,
        "directories": directories,
        "files": sorted(path for path in needed if os.path.isfile(path) and not is_under(path, directories)),
        "env": {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
    }
    print(json.dumps(inventory))


if __name__ == "__main__":
    main()
