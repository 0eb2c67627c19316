/* Reasons to save or stop that have reached this process, and the signals that bring some of them.
 * Signals belong to the whole process, which is why it can have only one run open. */
#ifndef RP_NOTICES_H
#define RP_NOTICES_H

#include "coordinator/orders.h"

/* Starts to catch SIGTERM. Fails if a run is open already. Until the close, `orders` hears of a
 * stop at once. */
reprieve_status rp_notices_open(rp_orders *orders);

/* Catches the signal that means "save and requeue", unless the program has a use for it. */
void rp_notices_catch(int requeue_signal);

/* Catches SIGTERM again if the program has since set a handler, which is then the one passed on to.
 */
void rp_notices_retake_term(void);

/* Puts the program's handlers back. Any thread. */
void rp_notices_stand_down(void);

/* Stands down, and lets another run open. */
void rp_notices_close(void);

/* If a SIGTERM was held back from a handler of the program's, runs that handler, once. */
void rp_notices_pass_on_term(void);

/* Any thread, and safe in a signal handler. */
void rp_notices_post(uint32_t reasons);
/* Every reason to stop that was posted since the open. Any thread. */
uint32_t rp_notices_stops(void);

/* Readable while reasons wait to be taken. Posting none just wakes the reader. */
int rp_notices_fd(void);
uint32_t rp_notices_take(void);

#endif
