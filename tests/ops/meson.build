suites += {'ops': [
  'arithmetic', 'assignment', 'attention', 'blas', 'ctc', 'dimensions', 'extremes', 'gradcheck', 'kernels', 'layouts',
  'long_attention', 'machines', 'packed_algebra', 'packed_sequence', 'precision', 'products', 'values', 'vector_math']}
