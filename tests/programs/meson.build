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
