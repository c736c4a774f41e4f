engine_sources = files(
  'src/graph/autograd.cpp',
  'src/graph/backward.cpp',
  'src/graph/custom_op.cpp',
  'src/graph/leaf.cpp',
  'src/graph/multi_output.cpp',
  'src/graph/node.cpp',
  'src/graph/primitives.cpp',
  'src/memory/block_cache.cpp',
  'src/memory/pool.cpp',
  'src/memory/storage.cpp',
  'src/memory/thread_cache.cpp',
  'src/tensor/dtype_and_device.cpp',
  'src/tensor/op.cpp',
  'src/tensor/print.cpp',
  'src/tensor/profiler.cpp',
  'src/tensor/random.cpp',
  'src/tensor/ref.cpp',
  'src/tensor/shape.cpp',
  'src/tensor/tensor.cpp',
)

subdir('src/system')
