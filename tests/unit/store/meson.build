# The fault shim is linked in, and does nothing until a test sets its variables.
store_samples = declare_dependency(
  link_whole: static_library(
    'store-samples',
    'sample.c',
    'tiling.c',
    '../../programs/faults.c',
    include_directories: '..',
    dependencies: [store, check],
  ),
  dependencies: [runtime, cc.find_library('dl')],
)

foreach name : ['commit', 'damage', 'keep', 'owner', 'readers', 'rollback', 'save', 'shared', 'state']
  unit_suites += {
    'store-' + name: {'sources': files('test_@0@.c'.format(name)), 'dependencies': store_samples},
  }
endforeach
