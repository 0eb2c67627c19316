shared_module('bare', 'bare.c', dependencies: threads)
executable('bench-agreement', 'agreement.c', dependencies: runtime)
executable('bench-scale', 'scale.c', dependencies: runtime)
