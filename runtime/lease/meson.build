hiredis = dependency('hiredis', include_type: 'system')

lease_script = import('fs').read('table.lua').replace('\\', '\\\\').replace('\n', '\\n')
lease_settings = configuration_data()
lease_settings.set_quoted('RP_LEASE_SCRIPT', lease_script)
configure_file(output: 'script.h', configuration: lease_settings)

lease_sources = files(
  'acquire.c',
  'call.c',
  'desk.c',
  'embedded.c',
  'guest.c',
  'handle.c',
  'place.c',
  'redis.c',
  'renewer.c',
  'semaphore.c',
  'signpost.c',
  'table.c',
)
