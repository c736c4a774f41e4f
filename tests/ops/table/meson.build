op_table_library = static_library('op-table',
  'arithmetic_rows.cpp', 'attention_rows.cpp', 'checks.cpp', 'creation_rows.cpp', 'elementwise_rows.cpp',
  'indexing_rows.cpp', 'layer_rows.cpp', 'packed_rows.cpp', 'random_graph.cpp', 'recurrent_rows.cpp',
  'reduction_rows.cpp', 'scan_rows.cpp', 'sequence_rows.cpp', 'shape_rows.cpp', 'signal_rows.cpp',
  'linalg_rows.cpp', 'spectra_rows.cpp', 'table.cpp', 'update_rows.cpp',
  include_directories: private_includes, dependencies: [weft, fmt], override_options: unoptimized)
op_table = declare_dependency(link_with: op_table_library, dependencies: test_dependency)
op_headers_argument = '-DWEFT_OP_HEADERS="@0@"'.format(meson.project_source_root() / 'ops/include/weft')
if not has_all_tests
  subdir_done()
endif

test('op_table',
  executable('op_table_test', 'op_table_test.cpp', 'sharing_test.cpp', dependencies: op_table,
    override_options: unoptimized, cpp_args: op_headers_argument),
  suite: 'ops', timeout: 600, priority: 1)
