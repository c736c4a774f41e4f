suites += {'engine': [
  'autograd', 'checks', 'custom_op', 'edges', 'tensor']}
