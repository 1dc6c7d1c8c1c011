"""An operation's gradient rule, in the three forms that PyTorch asks for: for the dispatcher, around it, and for
`torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.autograd import Function

from .._operator import Arguments, Gradient, Operator, Results, SavedCall


class _Call:
    """A call's arguments. PyTorch is given the tensors among them separately, and leaves this object alone."""

    __slots__ = ("arguments", "inputs")

    def __init__(self, arguments: Arguments, tensors: list[str]) -> None:
        self.arguments, self.inputs = arguments, ["", *tensors]

    def with_tensors(self, tensors: Sequence[Tensor]) -> Arguments:
        return {**self.arguments, **dict(zip(self.inputs[1:], tensors, strict=True))}


class Autograd:
    def __init__(
        self, operator: Operator, gradient: Gradient, arrays: list[str], dispatch: Callable[[Arguments], Results]
    ) -> None:
        results = operator.results or ()
        self.rule, self.arrays, self.shape_only = gradient.rule, arrays, gradient.shape_only
        self.kept = [(name, results.index(name)) for name in gradient.keeps]
        self.varying = [results.index(name) for name in gradient.results]
        self.constant = [at for at in range(len(results)) if at not in self.varying]

        def direct(context: Any, call: _Call, *_tensors: Tensor) -> Results:
            results = operator.native(call.arguments)
            self.save(context, call.arguments, call.inputs, results)
            return results

        def dispatched(call: _Call, *tensors: Tensor) -> Results:
            return dispatch(call.with_tensors(tensors))

        def set_up(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
            self.save(context, inputs[0].with_tensors(inputs[1:]), inputs[0].inputs, output)

        def function(**members: Any) -> Any:
            static = {name: staticmethod(member) for name, member in members.items()}
            return type(operator.name, (Function,), {**static, "generate_vmap_rule": "setup_context" in members})

        # `torch.func` needs `setup_context`, which costs every call several microseconds.
        self.direct = function(forward=direct, backward=self.backward).apply
        self.transformed = function(forward=dispatched, setup_context=set_up, backward=self.backward).apply

    def record(self, apply: Callable[..., Results], arguments: Arguments) -> Results:
        """Runs the operation through `direct` or `transformed`."""
        names = [name for name in self.arrays if isinstance(arguments.get(name), Tensor)]
        return apply(_Call(arguments, names), *[arguments[name] for name in names])

    def save(self, context: Any, arguments: Arguments, inputs: list[str], results: Results) -> None:
        """Keeps what the rule needs. `inputs` names what PyTorch will ask gradients for."""
        plain, tensors = SavedCall(arguments), {}
        for name in self.arrays:
            if isinstance(plain.get(name), Tensor):
                tensors[name] = plain.pop(name)
        for name in self.shape_only:
            plain[f"{name}_shape"] = tensors.pop(name).shape
        for name, at in self.kept:
            tensors[name] = results[at]
        context.save_for_backward(*tensors.values())
        context.call = plain, list(tensors), inputs
        context.set_materialize_grads(False)
        if self.constant:
            context.mark_non_differentiable(*[results[at] for at in self.constant])

    def backward(self, context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        plain, saved, inputs = context.call
        incoming, found = [gradients[at] for at in self.varying], {}
        if any(gradient is not None for gradient in incoming):
            call = SavedCall(plain)
            call.update(zip(saved, context.saved_tensors, strict=True))
            call.wanted = {name for name, is_wanted in zip(inputs, context.needs_input_grad, strict=True) if is_wanted}
            found = self.rule(call, *incoming)
        return tuple([found.get(name) for name in inputs])
