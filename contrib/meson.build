subdir('examples/c')
subdir('examples/cuda')
subdir('bench')
