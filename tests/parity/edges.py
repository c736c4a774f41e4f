"""What op_db's samples leave out: special values, other dtypes, plain numbers, ties and larger sizes."""

from collections.abc import Iterator
from itertools import product
from math import inf, nan
from typing import Any

import torch
from sample import Sample, variable
from torch import Tensor
from torch.testing._internal.opinfo.core import SampleInput

import ops

ACTIVATIONS = ["leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid"]
UNARY = ["abs", "neg", "sign", "floor", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos"]
UNARY += ["tanh", "erf", "sigmoid", "relu", "logical_not", "isnan", "isfinite"]
UNARY += ["square", "round", "ceil", "log2", "log10", "isinf", "nan_to_num", "lgamma"]
ARITHMETIC = ["add", "sub", "mul", "div:no_rounding_mode", "pow", "minimum", "maximum", "logaddexp"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]
REDUCTIONS = ["sum", "prod", "amax", "amin", "argmax", "argmin", "any", "all", "cumsum"]
REDUCTIONS += ["max:reduction_with_dim", "min:reduction_with_dim"]
FLOATING_REDUCTIONS = ["mean", "var", "std", "logsumexp", "softmax", "log_softmax"]

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, inf, -inf, nan]
MAGNITUDES = [1e-30, 1e-6, 0.3, 5.0, 19.0, 21.0, 80.0, 100.0, 700.0, 1e4, 1e30]


def call(name: str, *values: Any, **named: Any) -> Sample:
    return ops.convert(name, SampleInput(*values, **named))


def reals(values: Any, requires_grad: bool = False) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, requires_grad=requires_grad)


def special_values() -> Iterator[Sample]:
    wide = MAGNITUDES + [-x for x in MAGNITUDES]
    for name in UNARY + ACTIVATIONS:
        yield call(name, reals(SPECIAL + wide))
        yield call(name, reals([0.0, 1.0, -1.0, *wide], requires_grad=True))
    yield call("gelu", reals([0.0, 5.0, -5.0, 100.0, -100.0, 1e4, -1e4], True), approximate="tanh")
    for name in ARITHMETIC + COMPARISONS:
        yield call(name, reals([[x] for x in SPECIAL]), reals(SPECIAL))
    kinks = [0.0, 1.0, 2.0, -1.0]
    for name in ARITHMETIC:
        yield call(name, reals([[x] * 4 for x in kinks], True), reals([kinks] * 4, True))
    for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 2.5):
        yield call("pow", reals(SPECIAL), exponent)
        yield call("pow", reals(kinks, True), exponent)
    for low, high in ((0, 1), (1.0, None), (None, 0), (2, 1)):
        yield call("clamp", reals(SPECIAL, True), low, high)
    rows = [[1.0, nan, 3.0], [inf, 1.0, 2.0], [-inf, 0.0, 1.0], [-inf] * 3, [inf, -inf, 0.0], [nan, nan, inf]]
    for name in [*REDUCTIONS, *FLOATING_REDUCTIONS, "sort", "argsort", "median"]:
        yield call(name, reals(rows), dim=1)


def ties() -> Iterator[Sample]:
    rows = [[2.0, 0.0, 2.0, 0.0], [1.0, 1.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0], [-3.0, 3.0, 0.0, 1.0]]
    for name, dim in product(REDUCTIONS + FLOATING_REDUCTIONS, (0, 1)):
        yield call(name, reals(rows, True), dim=dim)
    for name in ("max:reduction_no_dim", "min:reduction_no_dim"):
        yield call(name, reals(rows[:3], True))
    for descending in (False, True):
        yield call("sort", reals(rows, True), descending=descending, stable=True)
    for order in (0, 0.5, 1, 2, 3, inf, -inf, -1):
        yield call("vector_norm", reals(rows, True), ord=order, dim=1)


def other_dtypes() -> Iterator[Sample]:
    integers, booleans = torch.tensor([[3, 0, -2], [1, 7, 1]]), torch.tensor([True, False, True])
    for name in UNARY:
        yield call(name, integers)
    for name, values in product(REDUCTIONS, (integers, booleans)):
        if values is integers or not name.startswith("arg"):
            yield call(name, values, dim=0)
    single = torch.tensor([0.5, 2.0, 3.0], dtype=torch.float32, requires_grad=True)
    operands = [
        integers.abs(),
        booleans,
        single,
        reals([1.5, 2.0, 0.25], True),
        reals(2.0, True),
        torch.tensor(2),
    ]
    for name, a in product(("add", "mul", "div:no_rounding_mode", "lt"), operands):
        for b in [*operands, 2, 2.5, True]:
            yield call(name, a, b)
    for a, b in product(operands, operands):
        yield call("where", a, booleans, b)
    yield call("pow", integers, 3)
    yield call("pow", 2, reals([0.0, 1.5, -2.0], True))
    yield call("cat", [booleans, integers[0], single])
    yield call("matmul", integers, integers.T)


def larger_sizes() -> Iterator[Sample]:
    for name, dim in product([*REDUCTIONS, *FLOATING_REDUCTIONS], (0, 1, 2)):
        yield call(name, variable(5, 67, 35), dim=dim)
    for rows, inner, columns in ((1, 70, 33), (33, 70, 1), (7, 1, 65), (13, 31, 47), (67, 65, 130)):
        yield call("matmul", variable(2, rows, inner), variable(inner, columns))
        yield call("linear", variable(rows, inner), variable(columns, inner), variable(columns))
    for width in (1, 17, 300):
        yield call("layer_norm", variable(37, width), (width,), variable(width), variable(width), eps=0.1)
        yield call("rms_norm", variable(37, width), (width,), variable(width), eps=0.1)
    for queries, keys, is_causal in ((1, 150, True), (70, 150, True), (150, 150, True), (150, 70, False)):
        given = variable(2, 2, queries, 20), variable(2, 2, keys, 20), variable(2, 2, keys, 9)
        yield call("scaled_dot_product_attention", *given, is_causal=is_causal, scale=0.3)


def cross_entropies() -> Iterator[Sample]:
    classes = torch.randint(70, (9,)).index_fill(0, torch.tensor(2), -100)
    targets = (classes, variable(9, 70).detach().softmax(1).requires_grad_())
    weights = (None, torch.rand(70, dtype=torch.float64))
    for target, weight, smoothing, reduction in product(
        targets, weights, (0.0, 0.2), ("none", "mean", "sum")
    ):
        options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        yield call("cross_entropy", variable(9, 70), target, **options)
    extreme = reals([[1e4, -1e4, 0.0], [-inf, 1.0, 2.0]], True)
    yield call("cross_entropy", extreme, torch.tensor([1, 2]), reduction="none")
    logits, target = reals([0.0, 1e4, -1e4, 30.0], True), reals([0.3, 0.0, 1.0, 1.0])
    yield call("binary_cross_entropy_with_logits", logits, target, reduction="none")
    yield call("kl_div", reals([-1.0, -2.0], True), reals([0.0, 1.0]), reduction="none")


def samples() -> Iterator[Sample]:
    for family in (special_values, ties, other_dtypes, larger_sizes, cross_entropies):
        yield from family()
