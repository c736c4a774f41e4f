// The exception for bad input.
#pragma once

#include <stdexcept>

namespace weft {

/// Every refusal. The message names the function, what it expected and what it was given.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace weft
