"""One node in the making. Its schema gives its types, attributes and optional operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from passmgr.ir.analysis.const_eval import Array
from passmgr.ir.protos import schema_of
from passmgr.testing._attributes import default_of, options, type_codes
from passmgr.testing._builder import NUMPY_TYPES, Builder, Dims, Rejected, Value
from passmgr.testing._soundness import MOST_AXES

ANY_RANK = range(MOST_AXES + 1)
_FORMS = onnx.defs.OpSchema.FormalParameterOption
_FLOAT = np.dtype("float32")
_CODES = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in NUMPY_TYPES}
_UNCASTABLE = (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_SHAPES: tuple[Dims, ...] = (("N", 3, 4), ("N", 5), (6,), ("N", 3, 2, 4), ())


class Draft:
    """What a recipe is given. It returns the operands, and whatever it left open is then drawn.

    Attributes:
        given: Attributes, and inputs that once were attributes. None is one that is left out.
        hidden: By type parameter, a type that numpy lacks. A float32 stands in, and is cast.
        results: How many, for an operator that has any number.
        then: What is done to a sequence that it makes, before its items are joined.
    """

    def __init__(self, b: Builder, op: str) -> None:
        schema = schema_of("", op, b.opset)
        if schema is None or schema.deprecated:
            raise Rejected
        self.b, self.op, self.schema = b, op, schema
        self.attributes = schema.attributes
        self.given: dict[str, Any] = {}
        self.hidden: dict[str, int] = {}
        self.then: Callable[[Value], Value] = lambda sequence: sequence
        self.rank = self.results = 0
        self._inputs = schema.inputs
        self._types: dict[str, np.dtype[Any]] = {}

    def draw(self, name: str, choices: Sequence[Any] | None = None) -> Any:
        """Choose an attribute once, and return its value or its default.

        Where the opset has it as an input, that is given. Where it has neither, nothing is.
        """
        if name not in self.given:
            formal = next((each for each in self._inputs if each.name == name), None)
            if name in self.attributes:
                key, is_required = name, self.attributes[name].required
                if choices is None:
                    choices = options(self.b, self.schema, name, self.rank)
            elif formal is not None and choices is not None:
                key, is_required = f"input {name}", formal.option == _FORMS.Single
            else:
                return None
            self.given[name] = self.b.decide(key, choices if is_required else [None, *choices])
        return default_of(self.schema, name) if self.given[name] is None else self.given[name]

    def has(self, *names: str) -> bool:
        """Choose these attributes, and tell whether any is given."""
        for name in names:
            self.draw(name)
        return any(self.given.get(name) is not None for name in names)

    def fix(self, **values: Any) -> None:
        """Set attributes that other choices have decided, if the opset has them."""
        known = {*self.attributes, *(formal.name for formal in self._inputs)}
        self.given |= {name: value for name, value in values.items() if name in known}

    def variant(self, name: str, *choices: Any) -> Any:
        """Choose among forms of the operator that no attribute tells apart."""
        return self.b.decide(f"form {name}", choices, is_setting=True)

    def wants(self, position: int) -> bool:
        """Tell whether the node gets this input."""
        if position >= len(self._inputs):
            return False
        formal = self._inputs[position]
        is_optional = formal.option == _FORMS.Optional
        return not is_optional or self.b.decide(f"input {formal.name}", [False, True])

    def dtype(self, position: int, usual: str = "float32") -> np.dtype[Any]:
        """Return the type of an input, which is chosen once for all that share it."""
        name = self._type_name(position)
        if name not in self._types:
            codes, style = type_codes(self.schema, name), self.b.style
            plain = [dtype for dtype in style.dtypes if _CODES[dtype] in codes]
            if not plain and (position or not any(_CODES[t] in codes for t in _FLOATS)):
                plain = [dtype for dtype in NUMPY_TYPES if _CODES[dtype] in codes]
            choices: list[Any] = sorted(plain, key=lambda dtype: dtype != usual)
            if style.every_type and self.b.dares(6):
                choices += [c for c in codes if c not in (*_CODES.values(), *_UNCASTABLE)]
            chosen = self.b.decide(f"type {name}", choices, is_setting=True)
            if isinstance(chosen, int):
                self.hidden[name], chosen = chosen, _FLOAT
            self._types[name] = chosen
        return self._types[name]

    def hide(self, position: int, code: int) -> None:
        """Give an input, and all that share its type, a type that numpy lacks."""
        name = self._type_name(position)
        self._types[name], self.hidden[name] = _FLOAT, code

    def _type_name(self, position: int) -> str:
        return self._inputs[min(position, len(self._inputs) - 1)].type_str

    def data(
        self, *shapes: Dims, ranks: Sequence[int] = ANY_RANK, among: Any = None, usual: str = ""
    ) -> Value:
        """Choose the first operand: a value of the model, or a new input.

        Args:
            shapes: For a new input. An old value need only have such a rank, and fixed sizes.
            ranks: For an operator that takes any shape.
            among: The numbers that a new input holds.
        """
        b, name = self.b, self._type_name(0)
        codes = () if name in self._types else type_codes(self.schema, name)
        fit = [v for v in b.scope.values if _CODES[v.dtype] in codes and v.rank in ranks]
        x = b.recent([v for v in fit if not shapes or _is_like(v, shapes, b.sets)])
        if x is None:
            dtype = self.dtype(0, usual or "float32")
            if not shapes and among is None and b.wishes is None:
                x = b.fresh(dtype, ranks)
            else:
                dims = self.variant("shape", *shapes or [s for s in _SHAPES if len(s) in ranks])
                is_open = b.style.symbolic and "N" in dims and self.variant("batch", False, True)
                x = b.input(dtype, [2 if d == "N" and not is_open else d for d in dims], among)
        self._types[name], self.rank = x.dtype, x.rank
        return x

    def tensor(self, position: int, *shape: int, among: Any = None) -> Array | None:
        """Return numbers for an input, or None if it is optional and left out."""
        if not self.wants(position):
            return None
        return self.b.random(self.dtype(position), shape, self.b.choice(range(256)), among)

    def exactly(self, position: int, content: Any) -> Array | None:
        """Like `tensor`, for given numbers."""
        return np.array(content).astype(self.dtype(position)) if self.wants(position) else None

    def partner(self, x: Value, position: int, among: Any = None) -> Any:
        """Return an operand that broadcasts with `x`."""
        b, dtype = self.b, self.dtype(position, x.dtype.name)
        if b.wishes is None and dtype == x.dtype and (among is None or b.one_in(2)):
            return b.like(x)
        inner = x.shape[1:]
        shape = self.variant("broadcast", inner, (), (*inner[:-1], 1), (1, 1, *inner))
        if self.variant("second", "input", "constant") == "input":
            return b.input(dtype, shape, among)
        return b.random(dtype, shape, b.choice(range(256)), among)

    def finish(self, operands: Sequence[Any]) -> Value:
        """Draw the attributes and results that are still open, and add the node."""
        b = self.b
        self.has(*sorted(self.attributes))
        given = {name: value for name, value in self.given.items() if value is not None}
        inputs = list(operands)
        for position, formal in enumerate(self._inputs):
            if formal.name in given and formal.name not in self.attributes:
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = given.pop(formal.name)
        if any(x is not None and not isinstance(x, Value) for x in inputs) and b.dares(3):
            first_fed = self.variant("fed", len(inputs), 0)
            inputs[first_fed:] = map(self._fed, inputs[first_fed:])
        for position, x in enumerate(inputs):
            if x is not None and (code := self.hidden.get(self._type_name(position))):
                is_cast = not isinstance(x, Value) or x.arrays
                inputs[position] = b.unseen("Cast", x, to=code) if is_cast else x
        node = b.node(self.op, inputs, given)
        node.output[:] = self._result_names()
        formals = self.schema.outputs
        kinds = [formals[min(k, len(formals) - 1)] for k, name in enumerate(node.output) if name]
        if all(self._reader(formal) == "Identity" for formal in kinds):
            return b.add(node)[0]
        made = zip(kinds, b.defer(node), strict=True)
        return [self._shown(formal, value) for formal, value in made][0]  # noqa: RUF015

    def _fed(self, x: Any) -> Any:
        if x is None or isinstance(x, Value):
            return x
        array = np.asarray(x, None if np.size(x) or hasattr(x, "dtype") else np.int64)
        return self.b.given(dict.fromkeys(self.b.sets, array), array.shape)

    def _result_names(self) -> list[str]:
        if self.results:
            return [f"y{k}" for k in range(self.results)]
        names = []
        for k, formal in enumerate(self.schema.outputs):
            is_optional = formal.option == _FORMS.Optional
            is_made = not is_optional or self.b.decide(f"output {formal.name}", [not k, bool(k)])
            names.append(f"y{k}" * is_made)
        while names and not names[-1]:
            names.pop()
        return names or ["", "y"]

    def _reader(self, formal: Any) -> str:
        """Return the operator that turns such a result into one that numpy can hold."""
        kinds = {text.partition("(")[0] for text in formal.types}
        if "tensor" not in kinds:
            return "ConcatFromSequence" if "seq" in kinds else "OptionalGetElement"
        return "Cast" if formal.type_str in self.hidden else "Identity"

    def _shown(self, formal: Any, value: Value) -> Value:
        b, reader = self.b, self._reader(formal)
        if reader == "ConcatFromSequence":
            is_even = self.op != "SplitToSequence"
            return b.op("ConcatFromSequence", self.then(value), axis=0, new_axis=int(is_even))
        return b.op(reader, value, **{"to": TensorProto.FLOAT} if reader == "Cast" else {})


_FLOATS = [dtype for dtype in NUMPY_TYPES if dtype.kind == "f"]


def _is_like(value: Value, shapes: Sequence[Dims], sets: Sequence[int]) -> bool:
    """Tell whether a value has one of these ranks, and sizes that vary only where they may."""
    sizes = [set(each) for each in zip(*(value.arrays[k].shape for k in sets), strict=True)]
    return any(
        all(
            dim == "N" or (len(size) == 1 and 0 not in size)
            for dim, size in zip(dims, sizes, strict=True)
        )
        for dims in shapes
        if len(dims) == value.rank
    )
