suites += {'nn': [
  'application', 'beam_search', 'convolution_memory', 'crf', 'custom_optimizer', 'decoding', 'file_slips', 'gradcheck',
  'gradcheck_random', 'images', 'init', 'kv_cache', 'large_scan', 'linux_files', 'loading',
  'module', 'one_thread', 'out_of_memory', 'process', 'real_time', 'recurrent', 'safetensors', 'scan',
  'scan_memory', 'serialization', 'signals', 'steady_memory', 'threads', 'traced_scan', 'training', 'training_slips',
  'transformer', 'unsound_scan', 'weights', 'wrong_weights']}
