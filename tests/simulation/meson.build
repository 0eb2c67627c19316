# It has one thread, and switches stacks, which TSan cannot follow.
if get_option('b_sanitize') == 'thread'
  subdir_done()
endif

simulation_doubles = []
foreach name : [
  'accept4',
  'clock_gettime',
  'event_add',
  'event_free',
  'event_get_fd',
  'event_new',
  'poll',
  'posix_spawnp',
  'recv',
  'rp_address_connect',
  'rp_channel_abandon',
  'rp_channel_ending',
  'rp_channel_free',
  'rp_channel_is_drained',
  'rp_channel_is_ready',
  'rp_channel_new',
  'rp_channel_receive',
  'rp_channel_send',
  'rp_channel_socket',
  'rp_checkpoint_close',
  'rp_checkpoint_open',
  'rp_collect',
  'rp_host_stop',
  'rp_log',
  'rp_notices_close',
  'rp_notices_fd',
  'rp_notices_post',
  'rp_notices_stand_down',
  'rp_notices_stops',
  'rp_notices_take',
  'rp_thread_start',
  'rp_uninherited_close',
  'rp_wait_until',
  'rp_wire_receive',
  'rp_wire_send',
  'rp_writer_free',
  'rp_writer_reserve',
  'rp_writer_save',
  'rp_writer_settle',
]
  simulation_doubles += '-Wl,--wrap=' + name
endforeach

unit_suites += {
  'simulated-jobs': {
    'sources': files(
      'disk.c',
      'engine.c',
      'faults.c',
      'host.c',
      'network.c',
      'rank.c',
      'simulation.c',
      'slurm.c',
      'warden.c',
    ),
    'dependencies': [runtime, warden, declare_dependency(link_args: simulation_doubles)],
  },
}
