page = custom_target('page', input: files('../../../docs/pretrained.md'), output: 'page.hpp',
  command: [python, files('extract.py'), '@INPUT@', '@OUTPUT@'])
executable('models', 'models.cpp', page, include_directories: private_includes, dependencies: [weft, fmt],
  override_options: unoptimized, build_by_default: false)
