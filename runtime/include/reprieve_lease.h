/* Named counting semaphores: fair, fenced, and freed when their holder dies.
 *
 *     reprieve_semaphore_open(&database, "database", 4, NULL, 0);
 *     if (reprieve_semaphore_acquire(database, REPRIEVE_FOREVER, &token) == REPRIEVE_OK) {
 *         query();
 *         reprieve_semaphore_release(database, token);
 *     }
 *     reprieve_semaphore_free(database);
 *
 * Threads: any number may use a handle at once. A forked child may use its parent's handle; the
 * parent's leases stay the parent's. A thread of the library's renews leases. */
#ifndef REPRIEVE_LEASE_H
#define REPRIEVE_LEASE_H

#include "reprieve.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define REPRIEVE_FOREVER INT64_C(-1)

typedef struct reprieve_semaphore reprieve_semaphore;

/* Gives a handle to the semaphore `name` (NULL for a random one), which is created if need be.
 * REPRIEVE_ERR_USAGE if it exists with another `max_leases`.
 *
 * `url` is redis://[[user]:password@]host[:port][/database], unix://[[user]:password@]/path, or
 * "run". NULL means $REPRIEVE_LEASE_URL or, without that, "run": the run that this process or its
 * nearest ancestor has open. That run need only be open by the first use.
 *
 * A lease expires `lease_timeout_ms` after its last renewal; 0 means 30 s. */
reprieve_status reprieve_semaphore_open(reprieve_semaphore **semaphore, const char *name,
                                        uint32_t max_leases, const char *url,
                                        int64_t lease_timeout_ms);

/* Releases this handle's leases and frees it. No other call may be using it. Takes NULL. */
void reprieve_semaphore_free(reprieve_semaphore *semaphore);

/* Waits its turn for a lease. Only REPRIEVE_OK means that one is held; its fencing token, which is
 * above all earlier ones, is then in `token` unless that is NULL. REPRIEVE_EMPTY: none came within
 * `timeout_ms`, where 0 tries once. While this rank's run has a stop pending, the wait is at the
 * head of the queue. REPRIEVE_CANCELLED: it has held up that stop for 30 minutes, or for `hang`. */
reprieve_status reprieve_semaphore_acquire(reprieve_semaphore *semaphore, int64_t timeout_ms,
                                           uint64_t *token);

/* The same, and REPRIEVE_CANCELLED once `give_up` says so. That is called on this thread, after
 * each signal and about ten times a second. */
reprieve_status reprieve_semaphore_acquire_unless(reprieve_semaphore *semaphore, int64_t timeout_ms,
                                                  bool (*give_up)(void *argument), void *argument,
                                                  uint64_t *token);

/* The token of this thread's newest lease on the handle, else of the handle's oldest, else 0. */
uint64_t reprieve_semaphore_token(reprieve_semaphore *semaphore);

/* Whether a lease is sound. It asks no server. REPRIEVE_WAITING: no renewal has been answered for a
 * lease timeout, so it may have expired. REPRIEVE_ERR_LEASE: it has expired or been closed, so
 * others may have come in. Here and below, token 0 means reprieve_semaphore_token(). */
reprieve_status reprieve_semaphore_check(reprieve_semaphore *semaphore, uint64_t token);

/* Ends a lease. REPRIEVE_ERR_USAGE if the handle holds no such lease. REPRIEVE_ERR_LEASE, with a
 * line on stderr, if it had been lost or if the server cannot be told; it then expires. */
reprieve_status reprieve_semaphore_release(reprieve_semaphore *semaphore, uint64_t token);

/* Counts the leases that anyone holds. */
reprieve_status reprieve_semaphore_held(reprieve_semaphore *semaphore, uint32_t *held);

/* Gives a JSON object with name, limit, held, waiters, acquires, releases, expiries, mean_wait_ms
 * and holders, each of which has holder, token and held_ms. The caller frees it. */
reprieve_status reprieve_semaphore_metrics(reprieve_semaphore *semaphore, char **json);

/* Removes the semaphore for everyone: waiters and later calls get REPRIEVE_ERR_LEASE. Closing again
 * does nothing. The holders and the waiters that were left are counted or, where the pointer is
 * NULL, warned of on stderr. The handle must still be freed. */
reprieve_status reprieve_semaphore_close(reprieve_semaphore *semaphore, uint32_t *holders,
                                         uint32_t *waiters);

/* A handle as bytes, for another process or rank; the caller frees them. They carry no lease and no
 * run's key. A password from the URL is in them, unreadable to people but not to this library. */
reprieve_status reprieve_semaphore_export(const reprieve_semaphore *semaphore, void **bytes,
                                          size_t *size);
/* The reverse. It asks no server. */
reprieve_status reprieve_semaphore_import(reprieve_semaphore **semaphore, const void *bytes,
                                          size_t size);

/* The handle keeps both strings. The place is "the run", or a server's address with no password. */
const char *reprieve_semaphore_name(const reprieve_semaphore *semaphore);
const char *reprieve_semaphore_place(const reprieve_semaphore *semaphore);
uint32_t reprieve_semaphore_limit(const reprieve_semaphore *semaphore);

/* Reads a timeout as people write it: 25ms, 90s, 1h30m, hh:mm:ss, or a number of seconds. */
reprieve_status reprieve_parse_duration(const char *text, int64_t *ms);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
