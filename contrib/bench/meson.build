executable('bench-store', 'store.c', dependencies: [libreprieve, threads])
