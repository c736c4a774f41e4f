executable('replay',
  'attention.cpp', 'everyday.cpp', 'layers.cpp', 'math_ops.cpp', 'mathematics.cpp',
  'network_ops.cpp', 'optimizers.cpp',
  'recurrent.cpp', 'replay.cpp', 'sample.cpp', 'shape_ops.cpp', 'signals.cpp',
  dependencies: [weft, fmt], override_options: unoptimized, build_by_default: false)
