#include <weft/stamp.hpp>

#include "engine/src/memory/storage.hpp"

namespace weft {

Stamp::Stamp(const Tensor& x) : elements_(x.detach()), version_(x.impl().storage->version()) {}

bool Stamp::matches(const Tensor& x) const {
  const detail::Storage* storage = x.impl().storage.get();
  const bool is_same_view = storage == elements_.impl().storage.get() &&
                            detail::data_of(x) == detail::data_of(elements_) &&
                            x.shape() == elements_.shape() && x.strides() == elements_.strides();
  return is_same_view && !storage->is_borrowed() && storage->version() == version_;
}

}  // namespace weft
