suites += {'ops': [
  'arithmetic', 'assignment', 'attention', 'checkpoint', 'blas', 'ctc', 'dimensions', 'extremes', 'gradcheck', 'kernels', 'layouts',
  'linalg', 'long_attention', 'machines', 'packed_algebra', 'packed_sequence', 'precision', 'products', 'tensor_slips',
  'special_functions', 'spectra', 'values', 'vector_math']}
