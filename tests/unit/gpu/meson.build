# Each is test_NAME.c here, and becomes the program gpu_NAME.
gpu_suites = [
  'contract',
  'first_use',
  'futures',
  'pack',
  'snapshot',
]
if has_nccl_header
  gpu_suites += ['abort', 'vote']
endif

gpu_kit_needs = [check, runtime, double_headers]
gpu_kit = declare_dependency(
  link_with: static_library('gpu_kit', 'device.c', 'world.c', include_directories: '..', dependencies: gpu_kit_needs),
  include_directories: ['.', '..'],
  dependencies: gpu_kit_needs,
)

foreach name : gpu_suites
  test(
    'gpu_' + name,
    executable('gpu_' + name, '../main.c', 'test_@0@.c'.format(name), dependencies: [gpu_kit, isal]),
    env: {'LD_LIBRARY_PATH': doubles_folder},
    depends: doubles,
    suite: 'gpu',
    timeout: 600,
  )
endforeach
