executable('trainer', 'collective.c', 'trainer.c', dependencies: [libreprieve, threads])

# Preloaded, so it must not bring a sanitizer's runtime along.
shared_module(
  'faults',
  'faults.c',
  dependencies: cc.find_library('dl'),
  override_options: ['b_sanitize=none'],
)
executable('lessee', 'lessee.c', dependencies: [libreprieve, threads])

mpich = dependency('mpich', required: false)
if mpich.found()
  shared_module(
    'aborter',
    'aborter.c',
    dependencies: [mpich, threads],
    override_options: ['b_sanitize=none'],
  )
endif

pmix = dependency('pmix', required: false, include_type: 'system')
if pmix.found()
  shared_module(
    'pmix-aborter',
    'aborter.c',
    c_args: '-DWITH_PMIX',
    dependencies: [pmix, threads],
    override_options: ['b_sanitize=none'],
  )
endif
