threads = dependency('threads')
jansson = dependency('jansson', version: '>=2.11')
isal = dependency('libisal')
libevent = dependency('libevent_core')
sodium = dependency('libsodium')

runtime_headers = include_directories('.', 'include')

# What the plugin shares with everything else. It needs libc alone.
base = declare_dependency(
  include_directories: runtime_headers,
  link_with: static_library(
    'base',
    'base/error.c',
    'base/job.c',
    'base/log.c',
    'base/process.c',
    'base/reason.c',
    'base/socket.c',
    'base/text.c',
    'base/thread.c',
    'settings/quantity.c',
    'settings/settings.c',
    'settings/site.c',
    'settings/table.c',
    'settings/typed.c',
    'wire/find.c',
    'wire/wire.c',
    include_directories: runtime_headers,
    dependencies: threads,
  ),
  dependencies: threads,
)

journal = declare_dependency(
  link_with: static_library(
    'journal',
    'journal/journal.c',
    'journal/reader.c',
    dependencies: [base, jansson],
  ),
  dependencies: [base, jansson],
)

subdir('gpu')
subdir('store')
subdir('lease')
subdir('run')
subdir('python')
