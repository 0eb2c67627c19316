executable('bench-store', 'store.c', dependencies: [libreprieve, threads])
executable('bench-agreement', 'agreement.c', dependencies: runtime)
