"""Makes a Python notebook wait until `scripts/notebooks` has built the package. IPython runs it at its start."""


def _wait_for_build(_cell: object) -> None:
    import importlib
    import os
    import site
    import time
    from pathlib import Path

    home = Path(os.environ["IPYTHONDIR"]).parent
    status = home / "python.status"

    def exit_status() -> str:
        return status.read_text().strip() if status.exists() else ""

    if not exit_status():
        print("Waiting for polykern's Python package, whose first build takes some minutes.", flush=True)
    while not exit_status():
        time.sleep(0.5)
    if exit_status() != "0":
        print(f"polykern's Python package could not be built:\n{(home / 'python.log').read_text()[-2000:]}")
    # The package may have been installed since this interpreter started.
    for folder in site.getsitepackages():
        site.addsitedir(folder)
    importlib.invalidate_caches()
    get_ipython().events.unregister("pre_run_cell", _wait_for_build)  # noqa: F821


# A plain interpreter in Jupyter's terminal runs this file too.
if "get_ipython" in dir():
    get_ipython().events.register("pre_run_cell", _wait_for_build)  # noqa: F821
