# Every call to the operating system. These are compiled last in their group, where <windows.h> can harm no others.
system_sources = files(
  'atomic_file.cpp',
  'fork.cpp',
  'huge_pages.cpp',
  'processor.cpp',
  'quota.cpp',
  'thread_memory.cpp',
  'file_calls_posix.cpp',
  'file_calls_windows.cpp',
)
