"""Convolutions, pooling, batch norm and group norm, on dense and packed signals and on images."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from sample import Arguments, Sample, randomized, variable
from torch import Tensor, nn
from torch.nn import functional

LENGTHS = [23, 9, 40]
WIDTH = 6

CONVOLUTIONS: list[Arguments] = [
    {"out_channels": 5, "kernel_size": 3, "dilation": 4, "causal": True},
    {"out_channels": 9, "kernel_size": 8, "stride": 5, "groups": 3, "causal": True},
    {"out_channels": WIDTH, "kernel_size": 11, "padding": 5, "groups": WIDTH},
    {"out_channels": WIDTH, "kernel_size": 4, "stride": 3, "groups": WIDTH, "causal": True},
]
TRANSPOSED: list[Arguments] = [
    {"out_channels": 5, "kernel_size": 4, "stride": 2, "padding": 1},
    {"out_channels": 9, "kernel_size": 3, "stride": 5, "output_padding": 4, "groups": 3, "bias": False},
    {"out_channels": WIDTH, "kernel_size": 5, "stride": 2, "padding": 6, "groups": WIDTH},
    {"out_channels": WIDTH, "kernel_size": 2, "output_padding": 2, "groups": WIDTH, "dilation": 3},
]
IMAGE_CONVOLUTIONS: list[Arguments] = [
    {"out_channels": 5, "kernel_size": 3, "padding": 1},
    {"out_channels": 4, "kernel_size": 1, "bias": False},
    {"out_channels": 9, "kernel_size": (2, 5), "stride": (3, 2), "padding": (4, 0), "groups": 3},
    {"out_channels": WIDTH, "kernel_size": (3, 2), "padding": (1, 3), "dilation": (2, 1), "groups": WIDTH},
    {"out_channels": WIDTH, "kernel_size": 3, "stride": 2, "padding": 1, "groups": WIDTH},
]


def each_sequence(function: Callable[[Tensor], Tensor], input: Tensor, lengths: list[int] | None) -> Tensor:
    if lengths is None:
        return function(input)
    return torch.cat([function(sequence.T).T for sequence in input.split(lengths)])


def inputs() -> list[Arguments]:
    return [{"input": variable(2, WIDTH, 21)}, {"input": variable(sum(LENGTHS), WIDTH), "lengths": LENGTHS}]


def convolve(
    module: nn.Conv1d, input: Tensor, lengths: list[int] | None = None, causal: bool = False, **_options: Any
) -> Tensor:
    reach = causal * (module.kernel_size[0] - 1) * module.dilation[0]
    return each_sequence(lambda x: module(functional.pad(x, (reach, 0))), input, lengths)


def run(module: nn.Module, input: Tensor, lengths: list[int] | None = None, **_options: Any) -> Tensor:
    if lengths is None:
        return module(input)
    return each_sequence(lambda x: module(x[None])[0], input, lengths)


def convolutions() -> Iterator[Sample]:
    for options, input in product(CONVOLUTIONS, inputs()):
        module = nn.Conv1d(WIDTH, **{name: value for name, value in options.items() if name != "causal"})
        yield Sample("Conv1d", options | {"in_channels": WIDTH} | input, convolve, module)
    for options, input in product(TRANSPOSED, inputs()):
        arguments = options | {"in_channels": WIDTH}
        yield Sample("ConvTranspose1d", arguments | input, run, nn.ConvTranspose1d(**arguments))
    for options, batch in product(IMAGE_CONVOLUTIONS, ((), (3,))):
        arguments = options | {"in_channels": WIDTH}
        images = {"input": variable(*batch, WIDTH, 9, 19)}
        yield Sample("Conv2d", arguments | images, run, nn.Conv2d(**arguments))


def pool(name: str, input: Tensor, lengths: list[int] | None = None, **options: Any) -> Tensor:
    return each_sequence(partial(getattr(functional, name), **options), input, lengths)


def poolings() -> Iterator[Sample]:
    extras: dict[str, Arguments] = {"max_pool1d": {"dilation": 2}, "avg_pool1d": {"count_include_pad": False}}
    windows: list[Arguments] = [
        {"kernel_size": 2},
        {"kernel_size": 4, "stride": 3, "padding": 2},
        {"kernel_size": 3, "stride": 5, "padding": 1},
    ]
    for name, window, ceil_mode, input in product(extras, windows, (False, True), inputs()):
        for extra in ({}, extras[name]):
            yield Sample(name, window | extra | {"ceil_mode": ceil_mode} | input, partial(pool, name))


def image_poolings() -> Iterator[Sample]:
    extras: dict[str, Arguments] = {"max_pool2d": {"dilation": 2}, "avg_pool2d": {"count_include_pad": False}}
    windows: list[Arguments] = [
        {"kernel_size": 2},
        {"kernel_size": (4, 3), "stride": (3, 1), "padding": (2, 1)},
        {"kernel_size": (1, 3), "stride": 5, "padding": (0, 1)},
    ]
    for name, window, ceil_mode in product(extras, windows, (False, True)):
        for extra in ({}, extras[name]):
            arguments = window | extra | {"ceil_mode": ceil_mode, "input": variable(2, 3, 9, 11)}
            yield Sample(name, arguments, partial(pool, name))


def ties() -> Iterator[Sample]:
    """Few distinct values, among them minus infinity beside the padding, and one NaN."""
    for dims, dilation in product((1, 2), (1, 2)):
        values = torch.randint(3, (4, 2, *[7] * dims), dtype=torch.float64).log()
        values[0, 0] = -torch.inf
        values.view(-1)[-3] = torch.nan
        name = f"max_pool{dims}d"
        window = {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": dilation}
        yield Sample(name, window | {"input": values.requires_grad_()}, partial(pool, name))


def group_norms() -> Iterator[Sample]:
    variants: list[Arguments] = [
        {"num_groups": 2},
        {"num_groups": WIDTH, "eps": 0.1, "bias": False},
        {"num_groups": 1, "affine": False},
    ]
    for options, input in product(variants, [*inputs(), {"input": variable(2, WIDTH, 5, 7)}]):
        module = randomized(nn.GroupNorm(num_channels=WIDTH, **options))
        yield Sample("GroupNorm", options | input, run, module)


def normalize(module: nn.Module, input: Tensor, training: bool, **_options: Any) -> Any:
    """Gives the running statistics too, and leaves the module's own as they were."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    output = torch.func.functional_call(module.train(training), buffers, (input,))
    return output, *buffers.values()


def batch_norms() -> Iterator[Sample]:
    variants: list[Arguments] = [
        {},
        {"eps": 0.1, "momentum": 0.3, "affine": False},
        {"track_running_stats": False, "bias": False},
    ]
    for options, training, input in product(variants, (True, False), inputs()):
        module = randomized(nn.BatchNorm1d(WIDTH, **options))
        module(torch.randn(5, WIDTH))
        yield Sample("BatchNorm1d", options | {"training": training} | input, normalize, module)
    for options, training in product(variants, (True, False)):
        module = randomized(nn.BatchNorm2d(WIDTH, **options))
        module(torch.randn(2, WIDTH, 3, 3))
        images = {"input": variable(2, WIDTH, 5, 7)}
        yield Sample("BatchNorm2d", options | {"training": training} | images, normalize, module)


def samples() -> Iterator[Sample]:
    yield from convolutions()
    yield from poolings()
    yield from image_poolings()
    yield from ties()
    yield from batch_norms()
    yield from group_norms()
