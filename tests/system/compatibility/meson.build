executable('stored_models', 'stored_models.cpp', dependencies: weft, override_options: unoptimized,
  build_by_default: false)
