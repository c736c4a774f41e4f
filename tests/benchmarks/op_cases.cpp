#include "tests/benchmarks/op_cases.hpp"

namespace weft::bench {
namespace {

using Cases = std::vector<Case>;
using In = const Inputs&;

Tensor as_head(const Tensor& x) { return unsqueeze(unsqueeze(x, 0), 0); }

Cases elementwise_cases() {
  return {
      {"add", "fdi", "torch.add(a, b)", [](In x) { return add(x.a, x.b); }},
      {"sub", "f", "torch.sub(a, b)", [](In x) { return sub(x.a, x.b); }},
      {"mul", "fdi", "torch.mul(a, b)", [](In x) { return mul(x.a, x.b); }},
      {"minimum", "f", "torch.minimum(a, b)", [](In x) { return minimum(x.a, x.b); }},
      {"maximum", "fi", "torch.maximum(a, b)", [](In x) { return maximum(x.a, x.b); }},
      {"logaddexp", "f", "torch.logaddexp(a, b)", [](In x) { return logaddexp(x.a, x.b); }},
      {"eq", "fi", "torch.eq(a, b)", [](In x) { return eq(x.a, x.b); }},
      {"ne", "f", "torch.ne(a, b)", [](In x) { return ne(x.a, x.b); }},
      {"lt", "fdi", "torch.lt(a, b)", [](In x) { return lt(x.a, x.b); }},
      {"le", "f", "torch.le(a, b)", [](In x) { return le(x.a, x.b); }},
      {"gt", "f", "torch.gt(a, b)", [](In x) { return gt(x.a, x.b); }},
      {"ge", "f", "torch.ge(a, b)", [](In x) { return ge(x.a, x.b); }},
      {"logical_and", "b", "torch.logical_and(a, b)", [](In x) { return logical_and(x.a, x.b); }},
      {"logical_or", "b", "torch.logical_or(a, b)", [](In x) { return logical_or(x.a, x.b); }},
      {"logical_xor", "b", "torch.logical_xor(a, b)", [](In x) { return logical_xor(x.a, x.b); }},
      {"div", "fd", "torch.div(b, p)", [](In x) { return div(x.b, x.p); }},
      {"floor_divide", "fi", "b.detach() // p.detach()", [](In x) { return floor_divide(x.b, x.p); }},
      {"remainder", "fi", "torch.remainder(b, p)", [](In x) { return remainder(x.b, x.p); }},
      {"bitwise_and", "bi", "a & b", [](In x) { return x.a & x.b; }},
      {"bitwise_or", "bi", "a | b", [](In x) { return x.a | x.b; }},
      {"bitwise_xor", "bi", "a ^ b", [](In x) { return x.a ^ x.b; }},
      {"bitwise_not", "bi", "~a", [](In x) { return ~x.a; }},
      {"add", "fi", "a + 1", [](In x) { return x.a + 1; }},
      {"mul", "f", "a * q[:, :1]", [](In x) { return x.a * narrow(x.q, 1, 0, 1); }},
      {"gt", "f", "a > 0", [](In x) { return x.a > 0; }},
      {"pow", "f", "torch.pow(a, 2)", [](In x) { return pow(x.a, 2); }},
      {"pow", "f", "torch.pow(a, 3)", [](In x) { return pow(x.a, 3); }},
      {"pow", "f", "torch.pow(p, -1)", [](In x) { return pow(x.p, -1); }},
      {"pow", "f", "torch.pow(p, 1.7)", [](In x) { return pow(x.p, 1.7); }},
      {"pow", "f", "torch.pow(p, b)", [](In x) { return pow(x.p, x.b); }},
      {"logical_not", "b", "torch.logical_not(a)", [](In x) { return logical_not(x.a); }},
      {"isnan", "f", "torch.isnan(a)", [](In x) { return isnan(x.a); }},
      {"isfinite", "f", "torch.isfinite(a)", [](In x) { return isfinite(x.a); }},
      {"neg", "f", "torch.neg(a)", [](In x) { return neg(x.a); }},
      {"abs", "f", "torch.abs(a)", [](In x) { return abs(x.a); }},
      {"sign", "f", "torch.sign(a)", [](In x) { return sign(x.a); }},
      {"floor", "f", "torch.floor(a)", [](In x) { return floor(x.a); }},
      {"expm1", "f", "torch.expm1(a)", [](In x) { return expm1(x.a); }},
      {"erf", "f", "torch.erf(a)", [](In x) { return erf(x.a); }},
      {"relu", "f", "torch.relu(a)", [](In x) { return relu(x.a); }},
      {"exp", "fd", "torch.exp(a)", [](In x) { return exp(x.a); }},
      {"sin", "fd", "torch.sin(a)", [](In x) { return sin(x.a); }},
      {"cos", "fd", "torch.cos(a)", [](In x) { return cos(x.a); }},
      {"tanh", "fd", "torch.tanh(a)", [](In x) { return tanh(x.a); }},
      {"sigmoid", "fd", "torch.sigmoid(a)", [](In x) { return sigmoid(x.a); }},
      {"sqrt", "fd", "torch.sqrt(p)", [](In x) { return sqrt(x.p); }},
      {"rsqrt", "f", "torch.rsqrt(p)", [](In x) { return rsqrt(x.p); }},
      {"log", "fd", "torch.log(p)", [](In x) { return log(x.p); }},
      {"log1p", "f", "torch.log1p(p)", [](In x) { return log1p(x.p); }},
      {"silu", "f", "F.silu(a)", [](In x) { return silu(x.a); }},
      {"leaky_relu", "f", "F.leaky_relu(a)", [](In x) { return leaky_relu(x.a); }},
      {"elu", "f", "F.elu(a)", [](In x) { return elu(x.a); }},
      {"gelu", "f", "F.gelu(a)", [](In x) { return gelu(x.a); }},
      {"softplus", "f", "F.softplus(a)", [](In x) { return softplus(x.a); }},
      {"gelu", "f", "F.gelu(a, approximate='tanh')",
       [](In x) { return gelu(x.a, {.approximate = GeluApproximation::tanh}); }},
      {"clamp", "fi", "torch.clamp(a, -1, 1)", [](In x) { return clamp(x.a, -1, 1); }},
      {"where", "fi", "torch.where(m, a, p)", [](In x) { return where(x.m, x.a, x.p); }},
      {"masked_fill", "f", "torch.masked_fill(a, m, 0)", [](In x) { return masked_fill(x.a, x.m, 0); }},
      {"to", "fib", "a.double()", [](In x) { return to(x.a, DType::float64); }},
      {"to", "dib", "a.float()", [](In x) { return to(x.a, DType::float32); }},
      {"add_", "f", "d.add_(a.detach())", [](In x) { return add_(x.d, x.a.detach()), x.d; }},
      {"sub_", "f", "d.sub_(a.detach())", [](In x) { return sub_(x.d, x.a.detach()), x.d; }},
      {"copy_", "f", "d.copy_(a.detach())", [](In x) { return copy_(x.d, x.a.detach()), x.d; }},
      {"mul_", "f", "d.mul_(1)", [](In x) { return mul_(x.d, 1), x.d; }},
      {"div_", "f", "d.div_(1)", [](In x) { return div_(x.d, 1), x.d; }},
      {"fill_", "f", "d.fill_(1)", [](In x) { return fill_(x.d, 1), x.d; }},
      {"zero_", "f", "d.zero_()", [](In x) { return zero_(x.d), x.d; }},
  };
}

Cases reduction_cases() {
  return {
      {"sum", "fdib", "torch.sum(a)", [](In x) { return sum(x.a); }},
      {"sum", "fdib", "torch.sum(a, 0)", [](In x) { return sum(x.a, 0); }},
      {"sum", "fdib", "torch.sum(a, 1)", [](In x) { return sum(x.a, 1); }},
      {"mean", "f", "torch.mean(a)", [](In x) { return mean(x.a); }},
      {"mean", "f", "torch.mean(a, 0)", [](In x) { return mean(x.a, 0); }},
      {"mean", "f", "torch.mean(a, 1)", [](In x) { return mean(x.a, 1); }},
      {"var", "f", "torch.var(a)", [](In x) { return var(x.a); }},
      {"var", "f", "torch.var(a, 0)", [](In x) { return var(x.a, 0); }},
      {"var", "f", "torch.var(a, 1)", [](In x) { return var(x.a, 1); }},
      {"argmax", "f", "torch.argmax(a)", [](In x) { return argmax(x.a); }},
      {"argmax", "f", "torch.argmax(a, 0)", [](In x) { return argmax(x.a, 0); }},
      {"argmax", "f", "torch.argmax(a, 1)", [](In x) { return argmax(x.a, 1); }},
      {"any", "b", "torch.any(a)", [](In x) { return any(x.a); }},
      {"any", "b", "torch.any(a, 0)", [](In x) { return any(x.a, 0); }},
      {"any", "b", "torch.any(a, 1)", [](In x) { return any(x.a, 1); }},
      {"amax", "fi", "torch.amax(a, 0)", [](In x) { return amax(x.a, 0); }},
      {"amax", "fi", "torch.amax(a, 1)", [](In x) { return amax(x.a, 1); }},
      {"logsumexp", "f", "torch.logsumexp(a, 0)", [](In x) { return logsumexp(x.a, 0); }},
      {"logsumexp", "f", "torch.logsumexp(a, 1)", [](In x) { return logsumexp(x.a, 1); }},
      {"cumsum", "fi", "torch.cumsum(a, 0)", [](In x) { return cumsum(x.a, 0); }},
      {"cumsum", "fi", "torch.cumsum(a, 1)", [](In x) { return cumsum(x.a, 1); }},
      {"cumprod", "f", "torch.cumprod(p, 1)", [](In x) { return cumprod(x.p, 1); }},
      {"logcumsumexp", "f", "torch.logcumsumexp(a, 0)", [](In x) { return logcumsumexp(x.a, 0); }},
      {"logcumsumexp", "f", "torch.logcumsumexp(a, 1)", [](In x) { return logcumsumexp(x.a, 1); }},
      {"max", "f", "torch.max(a, 0).values", [](In x) { return max(x.a, 0).values; }},
      {"max", "f", "torch.max(a, 1).values", [](In x) { return max(x.a, 1).values; }},
      {"max", "f", "torch.max(a)", [](In x) { return max(x.a); }},
      {"min", "f", "torch.min(a, 1).values", [](In x) { return min(x.a, 1).values; }},
      {"amin", "f", "torch.amin(a, 1)", [](In x) { return amin(x.a, 1); }},
      {"argmin", "f", "torch.argmin(a, 1)", [](In x) { return argmin(x.a, 1); }},
      {"all", "b", "torch.all(a, 1)", [](In x) { return all(x.a, 1); }},
      {"std", "f", "torch.std(a, 1)", [](In x) { return weft::std(x.a, 1); }},
      {"prod", "f", "torch.prod(p, 1)", [](In x) { return prod(x.p, 1); }},
      {"norm", "f", "torch.norm(a)", [](In x) { return norm(x.a); }},
      {"norm", "f", "torch.norm(a, 2, 1)", [](In x) { return norm(x.a, 2, 1); }},
      {"sort", "fi", "torch.sort(a).values", [](In x) { return sort(x.a).values; }},
      {"sort", "f", "torch.sort(a.flatten()).values", [](In x) { return sort(flatten(x.a)).values; }},
      {"topk", "f", "torch.topk(a, min(10, columns)).values",
       [](In x) { return topk(x.a, std::min<std::int64_t>(10, x.columns)).values; }},
      {"equal", "f", "torch.equal(q, q + 0)", [](In x) { return equal(x.q, x.q + 0), x.q; }},
      {"allclose", "f", "torch.allclose(q, d)", [](In x) { return allclose(x.q, x.d), x.q; }},
  };
}

Cases movement_cases() {
  return {
      {"reshape", "f", "a.reshape(-1)", [](In x) { return reshape(x.a, {-1}); }},
      {"view", "f", "b.view(-1)", [](In x) { return view(x.b, {-1}); }},
      {"flatten", "f", "torch.flatten(a)", [](In x) { return flatten(x.a); }},
      {"unflatten", "f", "a.unflatten(1, (2, -1))", [](In x) { return unflatten(x.a, 1, {2, -1}); }},
      {"squeeze", "f", "torch.squeeze(a)", [](In x) { return squeeze(x.a); }},
      {"unsqueeze", "f", "torch.unsqueeze(a, 1)", [](In x) { return unsqueeze(x.a, 1); }},
      {"transpose", "f", "torch.transpose(a, 0, 1)", [](In x) { return transpose(x.a, 0, 1); }},
      {"permute", "f", "a.permute(1, 0)", [](In x) { return permute(x.a, {1, 0}); }},
      {"expand", "f", "v.expand(rows, columns)", [](In x) { return expand(x.v, x.shape()); }},
      {"contiguous", "fdb", "a.contiguous()", [](In x) { return contiguous(x.a); }},
      {"clone", "f", "torch.clone(a)", [](In x) { return clone(x.a); }},
      {"slice", "f", "a[:, ::2]", [](In x) { return slice(x.a, 1, 0, x.columns, 2); }},
      {"narrow", "f", "torch.narrow(a, 1, 1, 1)", [](In x) { return narrow(x.a, 1, 1, 1); }},
      {"select", "f", "torch.select(a, 0, 1)", [](In x) { return select(x.a, 0, 1); }},
      {"split", "f", "a.split(rows // 2)[0]", [](In x) { return split(x.a, x.rows / 2, 0)[0]; }},
      {"chunk", "f", "torch.chunk(a, 2, 1)[0]", [](In x) { return chunk(x.a, 2, 1)[0]; }},
      {"unbind", "f", "w.unbind(0)[0]", [](In x) { return unbind(x.w, 0)[0]; }},
      {"unfold", "f", "a.unfold(0, 3, 1)", [](In x) { return unfold(x.a, 0, 3, 1); }},
      {"cat", "f", "torch.cat([a, p], 0)", [](In x) { return cat({x.a, x.p}, 0); }},
      {"cat", "f", "torch.cat([a, p], -1)", [](In x) { return cat({x.a, x.p}, -1); }},
      {"stack", "f", "torch.stack([a, p], 0)", [](In x) { return stack({x.a, x.p}, 0); }},
      {"stack", "f", "torch.stack([a, p], -1)", [](In x) { return stack({x.a, x.p}, -1); }},
      {"repeat", "f", "a.repeat(1, 2)", [](In x) { return repeat(x.a, {1, 2}); }},
      {"flip", "f", "a.flip(0)", [](In x) { return flip(x.a, 0); }},
      {"roll", "f", "torch.roll(a, 1, 0)", [](In x) { return roll(x.a, 1, 0); }},
      {"flip", "f", "a.flip(1)", [](In x) { return flip(x.a, 1); }},
      {"roll", "f", "torch.roll(a, 1, 1)", [](In x) { return roll(x.a, 1, 1); }},
      {"pad", "f", "F.pad(a, (1, 1))", [](In x) { return pad(x.a, {1, 1}); }},
      {"pad", "f", "F.pad(a, (1, 1), 'reflect')",
       [](In x) { return pad(x.a, {1, 1}, {.mode = PadMode::reflect}); }},
      {"gather", "fi", "torch.gather(a, 1, i)", [](In x) { return gather(x.a, 1, x.i); }},
      {"gather", "f", "torch.gather(a, 1, t[:, None])",
       [](In x) { return gather(x.a, 1, unsqueeze(x.t, 1)); }},
      {"scatter", "f", "torch.scatter(a, 1, i, p)", [](In x) { return scatter(x.a, 1, x.i, x.p); }},
      {"scatter_add", "f", "torch.scatter_add(a, 1, i, p)",
       [](In x) { return scatter_add(x.a, 1, x.i, x.p); }},
      {"index_select", "fi", "torch.index_select(a, 0, r)", [](In x) { return index_select(x.a, 0, x.r); }},
      {"index_select", "f", "torch.index_select(a, 1, k)", [](In x) { return index_select(x.a, 1, x.k); }},
      {"index_add", "f", "torch.index_add(a, 0, r, p)", [](In x) { return index_add(x.a, 0, x.r, x.p); }},
      {"masked_select", "f", "torch.masked_select(a, m)", [](In x) { return masked_select(x.a, x.m); }},
      {"embedding", "f", "F.embedding(r, a)", [](In x) { return embedding(x.r, x.a); }},
      {"outer", "f", "torch.outer(q[:, 0], v)", [](In x) { return outer(select(x.q, 1, 0), x.v); }},
      {"tril", "fb", "torch.tril(a)", [](In x) { return tril(x.a); }},
      {"triu", "f", "torch.triu(a)", [](In x) { return triu(x.a); }},
      {"trace", "f", "torch.trace(a)", [](In x) { return trace(x.a); }},
      {"diagonal", "f", "torch.diagonal(a)", [](In x) { return diagonal(x.a); }},
      {"diag", "f", "torch.diag(v)", [](In x) { return diag(x.v); }},
      {"diag_embed", "f", "torch.diag_embed(v)", [](In x) { return diag_embed(x.v); }},
  };
}

Cases layer_cases() {
  return {
      {"matmul", "fd", "a @ w.T", [](In x) { return matmul(x.a, transpose(x.w, 0, 1)); }},
      {"matmul", "f", "torch.matmul(a, v)", [](In x) { return matmul(x.a, x.v); }},
      {"einsum", "f", "torch.einsum('rc,oc->ro', a, w)",
       [](In x) { return einsum("rc,oc->ro", {x.a, x.w}); }},
      {"einsum", "f", "torch.einsum('rc,rc->r', a, p)", [](In x) { return einsum("rc,rc->r", {x.a, x.p}); }},
      {"linear", "f", "F.linear(a, w)", [](In x) { return linear(x.a, x.w); }},
      {"softmax", "fd", "torch.softmax(a, 1)", [](In x) { return softmax(x.a, 1); }},
      {"softmax", "f", "torch.softmax(a, 0)", [](In x) { return softmax(x.a, 0); }},
      {"softmax", "f", "torch.softmax(a.unflatten(0, (-1, 4)), 1)",
       [](In x) { return softmax(unflatten(x.a, 0, {-1, 4}), 1); }},
      {"log_softmax", "f", "torch.log_softmax(a, 1)", [](In x) { return log_softmax(x.a, 1); }},
      {"layer_norm", "f", "F.layer_norm(a, (columns,), v)",
       [](In x) { return layer_norm(x.a, {x.columns}, {.weight = x.v}); }},
      {"rms_norm", "f", "F.rms_norm(a, (columns,), v)",
       [](In x) { return rms_norm(x.a, {x.columns}, {.weight = x.v}); }},
      {"dropout", "f", "F.dropout(a, 0.1)", [](In x) { return dropout(x.a, 0.1); }},
      {"conv1d", "f", "F.conv1d(a.T, w[:, :, None].expand(-1, -1, 3))",
       [](In x) { return conv1d(transpose(x.a, 0, 1), expand(unsqueeze(x.w, 2), {-1, -1, 3})); }},
      {"max_pool1d", "f", "F.max_pool1d(a, 2)", [](In x) { return max_pool1d(x.a, 2); }},
      {"avg_pool1d", "f", "F.avg_pool1d(a, 2)", [](In x) { return avg_pool1d(x.a, 2); }},
      {"cross_entropy", "f", "F.cross_entropy(a, t)", [](In x) { return cross_entropy(x.a, x.t); }},
      {"cross_entropy", "f", "F.cross_entropy(a, q)", [](In x) { return cross_entropy(x.a, x.q); }},
      {"nll_loss", "f", "F.nll_loss(a, t)", [](In x) { return nll_loss(x.a, x.t); }},
      {"mse_loss", "f", "F.mse_loss(a, q)", [](In x) { return mse_loss(x.a, x.q); }},
      {"l1_loss", "f", "F.l1_loss(a, q)", [](In x) { return l1_loss(x.a, x.q); }},
      {"huber_loss", "f", "F.huber_loss(a, q)", [](In x) { return huber_loss(x.a, x.q); }},
      {"binary_cross_entropy_with_logits", "f", "F.binary_cross_entropy_with_logits(a, q)",
       [](In x) { return binary_cross_entropy_with_logits(x.a, x.q); }},
      {"kl_div", "f", "F.kl_div(a, q)", [](In x) { return kl_div(x.a, x.q); }},
      {"scaled_dot_product_attention", "f",
       "F.scaled_dot_product_attention(w[None, None], a[None, None], p[None, None])",
       [](In x) { return scaled_dot_product_attention(as_head(x.w), as_head(x.a), as_head(x.p)); }},
      {"scaled_dot_product_attention", "f",
       "F.scaled_dot_product_attention(v.view(1, 2, 1, -1), *[b.view(1, 2, -1, columns // 2)] * 2)",
       [](In x) {
         const Tensor keys = view(x.b, {1, 2, -1, x.columns / 2});
         return scaled_dot_product_attention(view(x.v, {1, 2, 1, -1}), keys, keys);
       }},
  };
}

// Where PyTorch has no such op, its side is what its users write.
Cases sequence_cases() {
  return {
      {"pad_sequence", "f", "rnn.pad_sequence(a.split(lengths))",
       [](In x) { return pad_sequence(unpack_sequence(x.packed())); }},
      {"pack_sequence", "f", "torch.cat(a.split(lengths))",
       [](In x) { return pack_sequence(unpack_sequence(x.packed())).data(); }},
      {"unpack_sequence", "f", "a.split(lengths)[0]", [](In x) { return unpack_sequence(x.packed())[0]; }},
      {"pad_packed_sequence", "f", "rnn.pad_sequence(a.split(lengths))",
       [](In x) { return pad_packed_sequence(x.packed()).padded; }},
      {"pack_padded_sequence", "f", "torch.cat([a[::2], a[1 : rows // 2 : 2]])",
       [](In x) {
         return pack_padded_sequence(unflatten(x.a, 0, {-1, 2}), {x.rows / 2, x.rows / 4}).data();
       }},
      {"first_step", "f", "torch.stack([s[0] for s in a.split(lengths)])",
       [](In x) { return first_step(x.packed()); }},
      {"last_step", "f", "torch.stack([s[-1] for s in a.split(lengths)])",
       [](In x) { return last_step(x.packed()); }},
      {"reverse", "f", "torch.cat([s.flip(0) for s in a.split(lengths)])",
       [](In x) { return reverse(x.packed()).data(); }},
      {"slice_steps", "f", "torch.cat([s[1:] for s in a.split(lengths)])",
       [](In x) { return slice_steps(x.packed(), 1).data(); }},
      {"cat_steps", "f", "torch.cat([x for s in a.split(lengths) for x in (s, s)])",
       [](In x) { return cat_steps({x.packed(), x.packed()}).data(); }},
      {"select_sequences", "f", "torch.cat(a.split(lengths)[::-1])",
       [](In x) { return select_sequences(x.packed(), {1, 0}).data(); }},
      {"expand_steps", "f", "w[:2].repeat_interleave(torch.tensor(lengths), 0)",
       [](In x) { return expand_steps(narrow(x.w, 0, 0, 2), x.sequences).data(); }},
  };
}

Cases creation_cases() {
  return {
      {"zeros", "f", "torch.zeros(rows, columns, dtype=dtype)",
       [](In x) { return zeros(x.shape(), x.options); }},
      {"ones", "f", "torch.ones(rows, columns, dtype=dtype)",
       [](In x) { return ones(x.shape(), x.options); }},
      {"rand", "fd", "torch.rand(rows, columns, dtype=dtype)",
       [](In x) { return rand(x.shape(), x.options); }},
      {"randn", "fd", "torch.randn(rows, columns, dtype=dtype)",
       [](In x) { return randn(x.shape(), x.options); }},
      {"full", "f", "torch.full((rows, columns), 2.0)", [](In x) { return full(x.shape(), 2.0); }},
      {"zeros_like", "f", "torch.zeros_like(q)", [](In x) { return zeros_like(x.q); }},
      {"ones_like", "f", "torch.ones_like(q)", [](In x) { return ones_like(x.q); }},
      {"rand_like", "f", "torch.rand_like(q)", [](In x) { return rand_like(x.q); }},
      {"randn_like", "f", "torch.randn_like(q)", [](In x) { return randn_like(x.q); }},
      {"bernoulli", "f", "torch.bernoulli(q)", [](In x) { return bernoulli(x.q); }},
      {"full_like", "f", "torch.full_like(q, 2)", [](In x) { return full_like(x.q, 2); }},
      {"arange", "fi", "torch.arange(rows * columns, dtype=dtype)",
       [](In x) { return arange(x.rows * x.columns, x.options); }},
      {"linspace", "f", "torch.linspace(0, 1, rows * columns)",
       [](In x) { return linspace(0, 1, x.rows * x.columns); }},
      {"eye", "f", "torch.eye(rows, columns)", [](In x) { return eye(x.rows, x.columns); }},
      {"one_hot", "i", "F.one_hot(t, columns)", [](In x) { return one_hot(x.t, x.columns); }},
      {"randint", "i", "torch.randint(100, (rows, columns))", [](In x) { return randint(100, x.shape()); }},
      {"randperm", "i", "torch.randperm(rows * columns)", [](In x) { return randperm(x.rows * x.columns); }},
      {"multinomial", "f", "torch.multinomial(q, 1)", [](In x) { return multinomial(x.q, 1); }},
  };
}

}  // namespace

std::vector<Case> op_cases() {
  Cases all;
  for (const auto family :
       {elementwise_cases, reduction_cases, movement_cases, layer_cases, sequence_cases, creation_cases}) {
    for (const Case& each : family()) all.push_back(each);
  }
  return all;
}

std::vector<std::pair<const char*, const char*>> untimed_ops() {
  return {
      {"tensor from_vector borrow borrow_strided", "takes C++ values"},
      {"recurrence recurrence_step fused_linear self_attention adam_update_",
       "in the workloads of ./run bench"},
      {"sgd_update_ rmsprop_update_ clip_norm_", "the same single pass as adam_update_"},
      {"scan", "in ./run bench cells"},
      {"conv1d_block", "in ./run bench audio"},
      {"ctc_loss crf_log_likelihood", "in ./run bench sequences"},
      {"unpad_sequence pad_by_mask", "made of ops that are timed"},
      {"linear_scan rotary_positions indexed_attention ctc_decode crf_decode crf_marginals",
       "not in PyTorch"},
  };
}

}  // namespace weft::bench
