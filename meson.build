project(
  'reprieve',
  'c',
  version: '0.1.0',
  meson_version: '>=0.63',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DRP_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wvla',
  language: 'c',
)

subdir('kernels')
subdir('runtime')
subdir('spank')
subdir('runtime/command')
subdir('docs/man')
subdir('contrib')
subdir('tests')
