# Under node, a program sees the real files.
node_args = host_machine.system() == 'emscripten' ? ['-sNODERAWFS', '-sEXIT_RUNTIME', '-O0'] : []

executable('same_training', 'same_training.cpp', dependencies: weft, link_args: node_args, build_by_default: false,
  override_options: unoptimized)
if has_all_tests
  subdir_done()
endif

# These suites share two programs, as MinGW takes long to link each.
system_suites = files('../../nn/application_test.cpp', '../../nn/loading_test.cpp', '../../nn/safetensors_test.cpp',
  '../../nn/serialization_test.cpp', '../../ops/kernels_test.cpp')
if host_machine.system() != 'emscripten'
  system_suites += files('../../nn/threads_test.cpp')
endif
op_suites = files('../../ops/table/op_table_test.cpp', '../../nn/file_slips_test.cpp', '../../nn/recurrent_test.cpp',
  '../../nn/scan_test.cpp', '../../nn/traced_scan_test.cpp')

arguments = [op_headers_argument] + (has_openmp ? [] : ['-DWEFT_WITHOUT_OPENMP'])
foreach name, sources : {'system_suites': system_suites, 'op_suites': op_suites}
  program = executable(name, sources, cpp_args: arguments, link_args: node_args,
    dependencies: name == 'op_suites' ? op_table : test_dependency, override_options: unoptimized + ['unity=off'])
  test(name, program, timeout: 900)
endforeach
