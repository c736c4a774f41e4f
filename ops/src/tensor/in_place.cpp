#include <weft/in_place.hpp>

#include <weft/elementwise.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/formula_ops.hpp"
#include "ops/src/tensor/in_place.hpp"

namespace weft {

using namespace detail;

namespace {

void check_broadcasts(const Tensor& x, const Operand& source) {
  if (!source.is_tensor()) return;
  check(broadcasts_to(source.tensor().shape(), x.shape()),
        "expected a source that broadcasts to {}, but got {}", x.shape(), source.tensor().shape());
}

void check_fits(const Tensor& x, DType result) {
  check(result == x.dtype() || is_floating_point(x.dtype()), "expected a result that fits {}, but got {}",
        x.dtype(), result);
}

// A source that x's writes cannot reach. Two borrows may be of one buffer.
Tensor copied_if_overlapping(const Tensor& x, const Tensor& source) {
  const Storage& written = *x.impl().storage;
  const Storage& read = *source.impl().storage;
  const bool may_overlap = &written == &read || read.is_borrowed() || written.is_borrowed();
  return may_overlap ? unrecorded_copy(source, source.dtype()) : source;
}

template <class Formula>
void apply_in_place(const char* name, WriteTarget target, std::same_as<Operand> auto... others) {
  const Op op(name);
  const Tensor& x = target.checked();
  (check_may_write(x, others), ...);
  (check_broadcasts(x, others), ...);
  const DType dtype = dtype_for<Formula>({x, others...});
  check_fits(x, dtype);
  std::array<Operand, Formula::arity> operands{x, others...};
  std::array<Tensor, Formula::arity> copies;
  for (std::size_t k = 1; k < operands.size(); ++k) {
    if (!operands[k].is_tensor()) continue;
    copies[k] = copied_if_overlapping(x, operands[k].tensor());
    operands[k] = copies[k];
  }
  map_into(x, formula::id<Formula>, dtype, operands);
  mark_changed(x);
}

struct Compound {
  const char* name;
  Tensor (*op)(Operand, Operand);
  void (*in_place)(WriteTarget, Operand) = nullptr;  // where there is one that needs no temporary
};

// In the order of `Update`.
constexpr std::array<Compound, 8> compounds{{
    {"operator+=", add, add_},
    {"operator-=", sub, sub_},
    {"operator*=", mul, mul_},
    {"operator/=", div, div_},
    {"operator%=", remainder},
    {"operator&=", bitwise_and},
    {"operator|=", bitwise_or},
    {"operator^=", bitwise_xor},
}};

const Compound& compound(Update how) { return compounds.at(static_cast<std::size_t>(how)); }

// The new values of x, in a tensor of their own.
Tensor updated(const Tensor& x, Update how, const Operand& other) {
  check_broadcasts(x, other);
  const Tensor result = compound(how).op(x, other);
  check_fits(x, result.dtype());
  return to(result, x.dtype());
}

// Where x requires no gradient the graph does not show this, but a derivative that saved x does.
bool is_made_from(const Operand& result, const Tensor& x) {
  if (!requires_grad(result)) return false;
  const TensorImpl& impl = x.impl();
  if (!impl.node) return impl.storage->visible_tensors() < impl.storage->count();
  auto is_later = [&](const Node& node) { return node.time > impl.node->time; };
  return std::ranges::any_of(sources_of({result.tensor().impl().node}, is_later),
                             [&](const Ref<Node>& source) { return source.get() == impl.node.get(); });
}

}  // namespace

void detail::check_can_hold_values(const Tensor& x) {
  check_writable(x);
  check(!overlaps_itself(x),
        "expected a tensor whose elements are distinct, but got shape {} with strides {}", x.shape(),
        x.strides());
}

void detail::check_may_write(const Tensor& x, const Operand& source) {
  check(!is_tracked({x, source}),
        "expected tensors that require no gradient, or a NoGrad scope, as in-place ops are never recorded; "
        "to keep the gradient, build a new tensor with stack, cat, where or scatter");
  check_can_hold_values(x);
}

Tensor detail::without_extra_dims(Tensor source, std::int64_t rank) {
  while (source.dim() > rank && source.shape()[0] == 1) source = squeeze(source, 0);
  return source;
}

void copy_(WriteTarget x, const Tensor& source) {
  const Op op("copy_");
  const Tensor& target = x.checked();
  check_may_write(target, source);
  check_broadcasts(target, source);
  const Tensor values = copied_if_overlapping(target, to(source, target.device()));
  const View& from = view_of(values);  // may refuse, so it comes before the target counts as written
  backend_of(target).copy(view_to_overwrite(target), from);
}

void fill_(WriteTarget x, Scalar value) {
  const Op op("fill_");
  const Tensor& target = x.checked();
  check_may_write(target, value);
  const Immediate number(value, target.dtype());
  backend_of(target).copy(view_to_overwrite(target), number.view());
}

void zero_(WriteTarget x) {
  const Op op("zero_");
  fill_(x, 0);
}

void add_(WriteTarget x, Operand other) { apply_in_place<formula::Add>("add_", x, other); }
void mul_(WriteTarget x, Operand other) { apply_in_place<formula::Mul>("mul_", x, other); }
void div_(WriteTarget x, Operand other) { apply_in_place<formula::Div>("div_", x, other); }

void lerp_(WriteTarget x, const Tensor& end, Operand weight) {
  apply_in_place<formula::Lerp>("lerp_", x, Operand(end), weight);
}

void sub_(WriteTarget x, Operand other) {
  const Op op("sub_");
  check_not_boolean(x.checked());
  check_not_boolean(other);
  apply_in_place<formula::Sub>("sub_", x, other);
}

void Tensor::operator=(const Tensor& source) && {  // NOLINT(misc-unconventional-assign-operator)
  const Op op("operator=");
  check(defined(),
        "expected a view to write through, but got an undefined tensor; for a gradient, use set_grad");
  check_not_lost(*this);
  copy_(*this, without_extra_dims(source, dim()));
}

void Tensor::assign(Scalar value) const {
  const Op op("operator=");
  check_not_lost(*this);
  fill_(*this, value);
}

const Tensor& detail::update(const Tensor& x, Update how, const Operand& other) {
  const Op op(compound(how).name);
  if (compound(how).in_place != nullptr) {
    compound(how).in_place(x, other);
  } else {
    check_may_write(x, other);
    copy_(x, updated(x, how, other));
  }
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): temporaries go to the other overloads
}

Tensor& detail::update(Tensor& variable, Update how, const Operand& other) {
  if (!is_tracked({variable, other})) {
    update(std::as_const(variable), how, other);
    return variable;
  }
  const Op op(compound(how).name);
  check(!variable.requires_grad() || !variable.is_leaf(),
        "expected no leaf that requires a gradient; to update a weight, open a NoGrad scope, and for a new "
        "tensor, write x = x + y");
  const bool is_shared = is_seen_elsewhere(variable);
  if (is_shared && !is_made_from(other, variable)) refuse_shared_update(variable);
  Tensor result = updated(variable, how, other);
  // In `h += f({h})` the other handle is a temporary. It is gone by the result's first use, which looks
  // again.
  if (is_shared && result.requires_grad()) result.impl().node->replaced = variable;
  return variable = std::move(result);
}

void detail::update(Tensor&& temporary, Update how, const Operand& other) {
  const Op op(compound(how).name);
  check_not_lost(temporary);
  update(std::as_const(temporary), how, other);
}

void detail::update(Selection&& selection, Update how, const Operand& other) {
  const Op op(compound(how).name);
  const Tensor values = updated(selection, how, other);
  std::move(selection) = values;
}

}  // namespace weft
