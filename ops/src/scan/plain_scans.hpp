#pragma once

namespace weft::detail {

// Makes this thread's scans ignore `.parallel`, until the end of the scope. Only the plain loop has second
// derivatives.
class PlainScans {
 public:
  PlainScans();
  ~PlainScans();
  PlainScans(const PlainScans&) = delete;
  PlainScans& operator=(const PlainScans&) = delete;

 private:
  bool previous_;
};

}  // namespace weft::detail
