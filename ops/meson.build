ops_sources = files(
  'src/layer/convolution.cpp', 'src/layer/convolve.cpp', 'src/layer/cross_entropy.cpp',
  'src/layer/dropout.cpp', 'src/layer/fused_linear.cpp', 'src/layer/losses.cpp',
  'src/layer/normalization.cpp', 'src/layer/pooling.cpp', 'src/layer/softmax.cpp', 'src/layer/updates.cpp',
  'src/layer/windows.cpp',
  'src/scan/eager_scan.cpp', 'src/scan/linear_scan.cpp', 'src/scan/replay.cpp', 'src/scan/revisit.cpp',
  'src/scan/runs.cpp', 'src/scan/scan.cpp', 'src/scan/step_rows.cpp', 'src/scan/trace.cpp',
  'src/scan/traced_kernels.cpp', 'src/scan/traced_scan.cpp', 'src/scan/tracer.cpp',
  'src/sequence/attend.cpp', 'src/sequence/attend_twin.cpp', 'src/sequence/attention.cpp',
  'src/sequence/crf.cpp', 'src/sequence/ctc.cpp', 'src/sequence/layout.cpp',
  'src/sequence/masks.cpp', 'src/sequence/packed_arithmetic.cpp', 'src/sequence/packed_sequence.cpp',
  'src/sequence/padding.cpp', 'src/sequence/prefix_search.cpp', 'src/sequence/recurrence.cpp',
  'src/sequence/recurrent_layer.cpp', 'src/sequence/recurrent_twin.cpp', 'src/sequence/rotary.cpp',
  'src/sequence/sequence_pooling.cpp',
  'src/tensor/creation.cpp', 'src/tensor/cumulative.cpp', 'src/tensor/einsum.cpp',
  'src/tensor/elementwise.cpp', 'src/tensor/gradcheck.cpp', 'src/tensor/in_place.cpp',
  'src/tensor/indexing.cpp', 'src/tensor/integer_arithmetic.cpp', 'src/tensor/joining.cpp',
  'src/tensor/loop_products.cpp', 'src/tensor/map.cpp', 'src/tensor/matmul.cpp', 'src/tensor/matrices.cpp',
  'src/tensor/overflow.cpp', 'src/tensor/product.cpp', 'src/tensor/reductions.cpp', 'src/tensor/sorting.cpp',
  'src/tensor/subscript.cpp', 'src/tensor/views.cpp',
  'src/twin.cpp')

cpu_sources = files(
  'cpu/amx.cpp', 'cpu/backend.cpp', 'cpu/bfloat16.cpp', 'cpu/blas.cpp', 'cpu/indexing.cpp', 'cpu/map.cpp',
  'cpu/parallel.cpp', 'cpu/quota.cpp', 'cpu/reduce.cpp', 'cpu/sort.cpp', 'cpu/walk.cpp', 'cpu/workspace.cpp')

vector_sources = files(
  'cpu/vector/attention.cpp', 'cpu/vector/convolution.cpp', 'cpu/vector/copy.cpp', 'cpu/vector/crf.cpp',
  'cpu/vector/ctc.cpp', 'cpu/vector/depthwise.cpp', 'cpu/vector/elementwise.cpp', 'cpu/vector/folds.cpp',
  'cpu/vector/gemm.cpp', 'cpu/vector/linear_scan.cpp', 'cpu/vector/lone_sequence.cpp',
  'cpu/vector/matmul.cpp', 'cpu/vector/norm.cpp',
  'cpu/vector/optimizers.cpp', 'cpu/vector/random.cpp', 'cpu/vector/recurrence.cpp', 'cpu/vector/rotary.cpp',
  'cpu/vector/rounded.cpp', 'cpu/vector/sequence_pooling.cpp', 'cpu/vector/softmax.cpp')
