unit_suites += {
  'warden-facts': {'sources': files('test_facts.c'), 'dependencies': warden},
  'warden-failure': {'sources': files('test_policy_failure.c', 'trace.c'), 'dependencies': warden},
  'warden-idle': {'sources': files('test_policy_idle.c', 'trace.c'), 'dependencies': warden},
  'warden-pmi': {'sources': files('test_pmi.c'), 'dependencies': warden},
  'warden-vigil': {'sources': files('test_vigil.c'), 'dependencies': warden},
  'warden-run': {'sources': files('test_policy_run.c', 'trace.c'), 'dependencies': warden},
}
