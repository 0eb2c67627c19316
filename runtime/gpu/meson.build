if not nvcc.found()
  gpu_objects = static_library('gpu', 'absent.c', dependencies: base)
  gpu = declare_dependency(link_with: gpu_objects)
  subdir_done()
endif

gpu_sources = [
  'collectives.c',
  'copy.c',
  'driver.c',
  'future.c',
  'image.c',
  'kernels.c',
  'lanes.c',
  'voter.c',
  'voter_watch.c',
  'watcher.c',
]
gpu_needs = [base, isal, sodium, cuda_headers, cc.find_library('dl')]
gpu_objects = static_library('gpu', gpu_sources, kernel_image, dependencies: gpu_needs)
gpu = declare_dependency(link_with: gpu_objects, dependencies: gpu_needs)
