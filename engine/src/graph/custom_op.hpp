#pragma once

#include <weft/tensor.hpp>

#include "engine/src/tensor/op.hpp"

#include <functional>
#include <string>
#include <vector>

namespace weft::detail {

// Until the end of the scope, shows a visitor each custom op that this thread is about to record. The visitor
// may call the op on other inputs, but only during its visit: what the op's functions capture may not last.
class CustomOpWatch {
 public:
  using Call = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;
  using Visitor =
      std::function<void(const std::string& name, const Call& op, const std::vector<Tensor>& inputs)>;

  explicit CustomOpWatch(Visitor visitor);

 private:
  Visitor visitor_;
  ScopedValue<const Visitor*> installed_;
};

}  // namespace weft::detail
