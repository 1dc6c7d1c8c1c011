"""Cargo, as a Rust kernel runs it. It differs in three ways, each of which spares a cell a long wait.

`metadata` leaves out polykern's private dependencies. To find the types of a cell's variables, evcxr first reads every
crate that is listed, and a cell can name only a handful of them. The crates of a user's `:dep` stay whole.

`check` becomes `build`. evcxr checks a cell that has an error, and cargo would check every dependency first, though all
are built.

The lock file is restored. evcxr tries each `:dep` alone, which drops polykern's versions from the file, and with newer
ones everything would be built again.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

# The crates whose types and traits appear in polykern's signatures, or that polykern-notebooks exports.
PUBLIC = {"half", "ndarray", "num-traits", "rand"}


def without_private_dependencies(metadata: dict[str, Any]) -> dict[str, Any]:
    names = {package["id"]: package["name"] for package in metadata["packages"]}
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}

    def is_seen(user: str, dependency: str) -> bool:
        keeps_private = user.startswith("polykern") or user in ("half", "num-complex")
        return not keeps_private or dependency.startswith("polykern") or dependency in PUBLIC

    seen, waiting = set(), list(metadata["workspace_members"])
    while waiting:
        if (package := waiting.pop()) not in seen:
            seen.add(package)
            node = nodes[package]
            node["deps"] = [edge for edge in node["deps"] if is_seen(names[package], names[edge["pkg"]])]
            node["dependencies"] = [edge["pkg"] for edge in node["deps"]]
            waiting += node["dependencies"]
    metadata["packages"] = [package for package in metadata["packages"] if package["id"] in seen]
    metadata["resolve"]["nodes"] = [node for node in nodes.values() if node["id"] in seen]
    return metadata


def restore_lock_file() -> None:
    lock, original = Path("Cargo.lock"), Path("versions.lock")
    if original.exists() and not (lock.exists() and 'name = "polykern"' in lock.read_text()):
        shutil.copy(original, lock)


def main(cargo_home: str, *arguments: str) -> int:
    restore_lock_file()
    environment = os.environ | {"CARGO_HOME": cargo_home}
    if arguments[:1] == ("check",):
        arguments = ("build", *arguments[1:])
    if "metadata" not in arguments or "--no-deps" in arguments:
        os.execvpe("cargo", ["cargo", *arguments], environment)
    done = subprocess.run(["cargo", *arguments], env=environment, stdout=subprocess.PIPE)
    if done.returncode == 0:
        print(json.dumps(without_private_dependencies(json.loads(done.stdout))))
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
