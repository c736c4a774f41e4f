gdb_subject = executable('subject', 'subject.cpp', dependencies: weft, cpp_args: '-g2', override_options: unoptimized)
test('gdb_printers', python, args: [files('printers_test.py'), gdb_printers, gdb_subject], suite: 'engine', timeout: 120)
