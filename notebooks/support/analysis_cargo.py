"""Cargo, as the rust-analyzer inside evcxr runs it: `cargo metadata` leaves out polykern's private dependencies.

To find the types of a cell's variables, rust-analyzer first reads every crate that the metadata lists. That is some 140
crates, of which a cell can name a handful. Builds use the real cargo, and the crates of a user's `:dep` stay whole.
"""

import json
import os
import subprocess
import sys
from typing import Any

# The crates whose types and traits appear in polykern's signatures, or that polykern-notebooks exports.
PUBLIC = {"half", "ndarray", "num-traits", "rand"}


def without_private_dependencies(metadata: dict[str, Any]) -> dict[str, Any]:
    names = {package["id"]: package["name"] for package in metadata["packages"]}
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}

    def is_seen(user: str, dependency: str) -> bool:
        keeps_private = user.startswith("polykern") or user == "half"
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


def main(cargo_home: str, *arguments: str) -> int:
    environment = os.environ | {"CARGO_HOME": cargo_home}
    if "metadata" not in arguments or "--no-deps" in arguments:
        os.execvpe("cargo", ["cargo", *arguments], environment)
    done = subprocess.run(["cargo", *arguments], env=environment, stdout=subprocess.PIPE)
    if done.returncode == 0:
        print(json.dumps(without_private_dependencies(json.loads(done.stdout))))
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
