sources = files('worker.cpp', 'models.cpp', 'machine.cpp')
needs = [weft, fmt, highway, openblas, openmp]
executable('workloads', sources, include_directories: private_includes, dependencies: needs, build_by_default: false)

# A program of its own, as cuBLAS would count in the other's memory.
if weft_cuda.found()
  executable('workloads-cuda', sources, include_directories: private_includes, dependencies: [needs, weft_cuda],
    cpp_args: '-DWEFT_WITH_CUDA', build_by_default: false)
endif

# bench.py times the compilation of this one; here it is only kept in working order.
executable('small_program', 'footprint.cpp', dependencies: weft, override_options: unoptimized)

# The programs of `./run bench NAME`, each of one source. Its script builds it through programs.py.
programs = ['attention', 'audio', 'cells', 'cnn', 'convolution', 'gradcheck', 'large_cells', 'mathematics', 'sequences']
foreach name : programs
  executable(name, name + '.cpp', include_directories: private_includes, dependencies: [weft, fmt],
    build_by_default: false)
endforeach

executable('decoding', 'decoding.cpp', page, include_directories: private_includes, dependencies: weft,
  build_by_default: false)

executable('ops', 'ops.cpp', 'op_cases.cpp', include_directories: private_includes, dependencies: [weft, fmt],
  build_by_default: false)
