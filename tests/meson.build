check = dependency('check', required: get_option('tests'))
if not check.found()
  subdir_done()
endif

subdir('programs')

# Each folder adds its suites: the source file's name, and what it needs.
unit_suites = {}
subdir('unit/lease')
subdir('unit/runtime')
subdir('unit/store')
subdir('unit/warden')
subdir('fuzz')
subdir('simulation')
if nvcc.found()
  subdir('doubles')
  subdir('unit/gpu')
endif

foreach name, suite : unit_suites
  test(
    name,
    executable(
      name,
      'unit/main.c',
      suite['sources'],
      include_directories: 'unit',
      dependencies: [check, suite['dependencies']],
    ),
    timeout: 600,
  )
endforeach
