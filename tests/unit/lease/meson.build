foreach name : ['place', 'simulation']
  unit_suites += {'lease_' + name: {'sources': files(name + '.c'), 'dependencies': runtime}}
endforeach
