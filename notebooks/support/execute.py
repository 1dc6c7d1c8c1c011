"""Runs notebooks on their real kernels, and fails on any error. `scripts/notebooks --check` calls it."""

from __future__ import annotations

import argparse
import base64
import io
import queue
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.manager import start_new_kernel
from PIL import Image

FOLDER = Path(__file__).resolve().parents[1]
PATIENCE = 900  # seconds of silence, after which a kernel counts as hung
END = "the notebook has ended"
LAST_WORDS = {"rust": f'eprintln!("{END}");', "python3": f'import sys; print("{END}", file=sys.stderr)'}
BAD_CELLS = {
    "rust": [
        'panic!("meant to fail");',
        'Err::<(), _>("meant to fail")?;',
        'compile_error!("meant to fail");',
        'let of_unknown_type = (missing, compile_error!("meant to fail"));',
    ],
    "python3": ['raise ValueError("meant to fail")'],
}

Output = dict[str, Any]


class CellError(Exception):
    pass


def check(outputs: list[Output]) -> None:
    """evcxr calls a cell that panics, or leaves by `?`, a success, and only writes to stderr."""
    for output in outputs:
        if output["output_type"] == "error":
            raise CellError("\n".join([output["evalue"], *output["traceback"]]))
    if complaint := "".join(output["text"] for output in outputs if output.get("name") == "stderr"):
        raise CellError(complaint)


@contextmanager
def started(kernel: str) -> Iterator[Any]:
    with tempfile.TemporaryFile("w+") as log:
        manager, client = start_new_kernel(PATIENCE, kernel, cwd=FOLDER, stdout=log, stderr=log)
        try:
            yield client
        finally:
            client.stop_channels()
            manager.shutdown_kernel()
        log.seek(0)
        if "Compiling" in (text := log.read()):
            raise CellError(f"the kernel did not reuse what was built ahead:\n{text}")


def run_cell(client: Any, source: str) -> list[Output]:
    request, outputs, idle = client.execute(source), [], False
    while True:
        try:
            # evcxr's streams may trail its report that the cell is done.
            message = client.get_iopub_msg(timeout=0.2 if idle else PATIENCE)
        except queue.Empty:
            if not idle:
                raise CellError(f"the kernel has been silent for {PATIENCE} s") from None
            break
        kind, content = message["msg_type"], message["content"]
        if kind == "status":
            idle |= content["execution_state"] == "idle" and message["parent_header"].get("msg_id") == request
        elif kind == "stream" and outputs and outputs[-1].get("name") == content["name"]:
            outputs[-1]["text"] += content["text"]
        elif kind in ("stream", "display_data", "execute_result", "error"):
            outputs.append(nbformat.v4.output_from_msg(message))
    while (reply := client.get_shell_msg(timeout=PATIENCE))["parent_header"].get("msg_id") != request:
        pass
    check(outputs)
    if reply["content"]["status"] != "ok":
        raise CellError(f"the kernel answers {reply['content']}")
    return outputs


def check_the_end(client: Any, kernel: str) -> None:
    """Stderr keeps its order, so whatever the last cell wrote there comes before these words."""
    client.execute(LAST_WORDS[kernel])
    text = ""
    while END not in text:
        message = client.get_iopub_msg(timeout=PATIENCE)
        if message["msg_type"] == "error":
            check([nbformat.v4.output_from_msg(message)])
        if message["content"].get("name") == "stderr":
            text += message["content"]["text"]
    if late := text.replace(END, "").strip():
        raise CellError(late)


def check_that_errors_are_seen(kernel: str) -> None:
    with started(kernel) as client:
        for source in BAD_CELLS[kernel]:
            try:
                run_cell(client, source)
                check_the_end(client, kernel)
            except CellError as error:
                if "meant to fail" in str(error):
                    continue
            raise CellError(f"the error of this cell went unseen: {source}")


def pictures(outputs: list[Output]) -> list[Output]:
    return [output["data"] for output in outputs if "image/png" in output.get("data", {})]


def shrink(png: str) -> str:
    """A palette makes a picture a third of the size."""
    image, smaller = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(smaller, "PNG", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def execute(path: Path, save: bool) -> None:
    notebook = nbformat.read(path, 4)
    kernel = notebook.metadata.kernelspec.name
    with started(kernel) as client:
        for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
            try:
                outputs = run_cell(client, cell.source)
                if not save and len(pictures(outputs)) < len(pictures(cell.outputs)):
                    raise CellError("its picture is missing")
            except CellError as error:
                raise CellError(f"cell {number}:\n{cell.source}\n\n{error}") from None
            cell.outputs, cell.execution_count = outputs, number
            for output in outputs:
                if "execution_count" in output:
                    output["execution_count"] = number
            for picture in pictures(outputs) if save else []:
                picture["image/png"] = shrink(picture["image/png"])
                # A stored notebook keeps the PNG alone, not the points that it takes to turn it.
                picture.pop("text/html", None)
        check_the_end(client, kernel)
    if save:
        nbformat.write(notebook, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="write the new outputs into the notebooks")
    parser.add_argument("notebooks", nargs="*", type=Path, help="all of them by default")
    arguments = parser.parse_args()

    def passes(job: Path | str) -> bool:
        name, start = job.name if isinstance(job, Path) else f"the bad cells of {job}", time.monotonic()
        try:
            if isinstance(job, Path):
                execute(job, arguments.save)
            else:
                check_that_errors_are_seen(job)
        except CellError as error:
            print(f"FAILED {name}, {error}", flush=True)
            return False
        print(f"passed {name} in {time.monotonic() - start:.0f} s", flush=True)
        return True

    jobs = arguments.notebooks or [*sorted(FOLDER.glob("*.ipynb"), reverse=True), *BAD_CELLS]
    with ThreadPoolExecutor(2) as pool:
        return 0 if all(list(pool.map(passes, jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
