"""Every public function, method and module describes its arguments and its result, and has an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
import torch

import polykern as pk
from test_runtime import run_python

# Their examples change the whole process.
IN_OWN_PROCESS = ("polykern.set_threads", "polykern.compat.install")
PUBLIC = {
    f"{module.__name__}.{name}": member
    for module in (pk, pk.sparse, pk.plot, pk.compat, pk.nn)
    for name in getattr(module, "__all__", dir(module))
    if not name.startswith("_")
    and (inspect.isfunction(member := getattr(module, name)) or (module is pk.nn and inspect.isclass(member)))
    and member.__module__.startswith("polykern")
}
# An example of `show` would open a window.
PUBLIC |= {
    f"{kind.__name__}.{name}": getattr(kind, name)
    for kind in (pk.nn.SparseTensor, pk.sparse.Rulebook, pk.plot.Picture)
    for name in vars(kind)
    if not name.startswith("_") and name != "show" and callable(getattr(kind, name))
}


def run_example(name):
    names = {"np": np, "pk": pk, "torch": torch}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried > 0
    assert failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    if name in IN_OWN_PROCESS:
        run_python("-c", f"import test_docstrings; test_docstrings.run_example({name!r})")
    else:
        monkeypatch.chdir(tmp_path)
        run_example(name)


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_and_the_result_are_described(name):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    if inspect.isclass(PUBLIC[name]):
        # The layers of a kind share a constructor, which describes their arguments, unless it is PyTorch's.
        constructor = PUBLIC[name].__init__
        if constructor.__module__.startswith("polykern"):
            text += f"\n\n{inspect.cleandoc(constructor.__doc__ or '')}"
        else:
            signature = inspect.Signature()
    section = text.partition("Args:\n")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^    \**(\w+): ", section, re.MULTILINE)) == sorted({*signature.parameters} - {"self"})
    assert "Returns:\n" in text or signature.return_annotation == "None" or inspect.isclass(PUBLIC[name])
