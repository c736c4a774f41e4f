"""The samples of PyTorch's own op_db, for the ops that Weft has."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from sample import Arguments, Sample, encode
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo, SampleInput

# Names for the positional arguments, and the op_db entries ("name" or "name:variant") that take them.
SIGNATURES = {
    "input": """abs neg sign floor sqrt rsqrt exp expm1 log log1p sin cos tanh erf sigmoid relu leaky_relu
        elu gelu silu softplus logical_not isnan isfinite bool long float double clone contiguous flatten
        flip trace diagonal diag_embed zeros_like ones_like one_hot dropout sum mean amax amin argmax
        argmin any all var std max:reduction_no_dim min:reduction_no_dim vector_norm bitwise_not
        square round round:decimals_0 round:decimals_3 round:decimals_neg_3 ceil log2 log10 tan isinf
        nan_to_num logsigmoid lgamma digamma normalize nonzero repeat_interleave stft rfft irfft cholesky inv
        slogdet""",
    "input other": """add sub mul div:no_rounding_mode pow minimum maximum logaddexp eq ne lt le gt ge
        logical_and logical_or logical_xor equal allclose matmul outer remainder floor_divide bitwise_and
        bitwise_or bitwise_xor atan2 cosine_similarity solve solve_triangular""",
    "input end weight": "lerp",
    "input q": "quantile",
    "length": "hann",
    "operands equation": "einsum",
    "input min max": "clamp",
    "input condition other": "where",
    "input mask value": "masked_fill masked_select",
    "input dim keepdim": "prod logsumexp median max:reduction_with_dim min:reduction_with_dim",
    "input unbiased": "var:unbiased std:unbiased",
    "input p dim keepdim": "norm norm:inf",
    "input dim": """cumsum cumprod logcumsumexp softmax log_softmax unbind squeeze squeeze:multiple
        unsqueeze glu""",
    "input dim descending": "sort argsort",
    "input k dim largest sorted": "topk",
    "input shape": "reshape view expand repeat",
    "input dims": "permute",
    "input dim0 dim1": "transpose",
    "input dim sizes": "unflatten",
    "input dim start end step": "slice",
    "input dim start length": "narrow",
    "input dim size step": "unfold",
    "input size dim": "split split:list_args split_with_sizes",
    "input chunks dim": "chunk",
    "input shifts dims": "roll",
    "input pad mode value": "pad:constant pad:reflect pad:replicate pad:replicate_negative pad:circular",
    "tensors dim": "cat stack",
    "input dim index source": "select gather index_select index_add scatter scatter_add",
    "input diagonal": "diag tril triu",
    "input weight bias": "linear conv1d conv2d conv_transpose1d",
    "input kernel_size stride padding ceil_mode count_include_pad divisor_override": "avg_pool2d",
    "input kernel_size": "max_pool2d",
    "input num_groups": "group_norm",
    "input normalized_shape weight bias": "layer_norm rms_norm",
    "weight input": "embedding",
    "input target": """cross_entropy nll_loss mse_loss l1_loss huber_loss kl_div
        binary_cross_entropy_with_logits binary_cross_entropy smooth_l1_loss""",
    "query key value": "scaled_dot_product_attention",
    "shape fill_value": "zeros ones full",
    "input fill_value": "full_like",
    "start end step": "arange",
    "start end steps": "linspace",
    "n m": "eye",
}

PREFIXES = r"^(nn\.functional|linalg|fft|signal\.windows)\."
# Other functions than the ones that have these names without the prefix.
NAMESAKES = ("linalg.norm", "linalg.diagonal", "linalg.cross")

Call = Callable[..., Any]


def entry_name(info: OpInfo) -> str:
    name = info.name if info.name in NAMESAKES else re.sub(PREFIXES, "", info.name)
    return f"{name}:{info.variant_test_name}" if info.variant_test_name else name


# Of two entries with one name, such as cholesky, the later is the one in linalg.
ENTRIES = {entry_name(info): info for info in op_db}
POSITIONAL = {name: signature.split() for signature, names in SIGNATURES.items() for name in names.split()}


def reducing_nothing(call: Call) -> Call:
    return lambda input, **rest: call(input=input.unsqueeze(-1), **rest | {"dim": (-1,), "keepdim": False})


def aligned_at_the_end(call: Call) -> Call:
    def reference(query: torch.Tensor, key: torch.Tensor, **rest: Any) -> torch.Tensor:
        queries, keys = query.size(-2), key.size(-2)
        visible = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        return call(query=query, key=key, **rest | {"is_causal": False, "attn_mask": visible})

    return reference


def summed(call: Call) -> Call:
    return lambda **arguments: call(**arguments | {"reduction": "sum"})


def digamma_with_exact_slope(input: torch.Tensor) -> torch.Tensor:
    at = input.detach()
    return at.digamma() + (input - at) * torch.special.zeta(2, at.double()).to(at.dtype)


def in_real_pairs(op: str, call: Call) -> Call:
    """Weft holds a complex number as a last dim of 2."""

    def reference(input: torch.Tensor, **rest: Any) -> torch.Tensor:
        if op == "irfft":
            return call(input=torch.view_as_complex(input), **rest)
        return torch.view_as_real(
            call(input=input, **rest | ({"return_complex": True} if op == "stft" else {}))
        )

    return reference


def adapt_to_differences(op: str, arguments: Arguments, call: Call) -> tuple[Call, str]:
    """Where Weft differs on purpose, has PyTorch compute what the manual promises."""
    if arguments.get("dim") == () and op != "squeeze":
        return reducing_nothing(call), "an empty list of dims reduces nothing"
    if arguments.get("is_causal") and arguments["query"].size(-2) != arguments["key"].size(-2):
        return aligned_at_the_end(call), "is_causal is aligned at the end"
    if arguments.get("return_indices"):
        return lambda **named: call(**named)[0], "max pooling gives no indices"
    if op == "digamma" and arguments["input"].requires_grad:
        return digamma_with_exact_slope, "the slope of digamma is exact beyond 9 digits"
    is_mean_loss = op in ("cross_entropy", "nll_loss") and arguments.get("reduction", "mean") == "mean"
    if is_mean_loss and (arguments["target"] == arguments.get("ignore_index", -100)).all():
        return summed(call), "the mean loss is 0 when every target is ignored"
    return call, ""


def convert(entry: str, source: SampleInput) -> Sample:
    values = [source.input, *source.args]
    positional = POSITIONAL[entry][: len(values)]
    arguments = dict(zip(positional, values, strict=True)) | source.kwargs
    for placement in ("device", "requires_grad"):
        arguments.pop(placement, None)

    def call(**named: Any) -> Any:
        return ENTRIES[entry](*[named.pop(name) for name in positional], **named)

    op = entry.partition(":")[0]
    if op in ("rfft", "irfft", "stft"):
        arguments.pop("return_complex", None)
        if op == "irfft":  # op_db's spectra are real
            real = source.input.detach()
            arguments["input"] = torch.stack([real, real.sin()], -1).requires_grad_(
                source.input.requires_grad
            )
        return Sample(op, arguments, in_real_pairs(op, call))
    if (arguments.get("eps") or 0) < 0:
        return Sample(op, arguments, call, difference="a negative eps is refused", refused=True)
    reference, difference = adapt_to_differences(op, arguments, call)
    return Sample(op, arguments, reference, difference=difference)


def fingerprint(sample: Sample) -> str:
    tensors, texts = encode(sample.arguments)
    values = sorted((key, tensor.shape, tensor.tolist()) for key, tensor in tensors.items())
    return repr((sample.op, values, sorted(texts.items())))


def samples() -> Iterable[Sample]:
    """Each sample once: op_db repeats some."""
    distinct = {}
    for entry in POSITIONAL:
        info = ENTRIES[entry]
        floating = info.supports_dtype(torch.float64, "cpu")
        dtype = torch.float64 if floating else torch.int64
        for source in info.sample_inputs("cpu", dtype, requires_grad=floating and info.supports_autograd):
            sample = convert(entry, source)
            distinct[fingerprint(sample)] = sample
    return distinct.values()
