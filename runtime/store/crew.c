#include "store/crew.h"

#include <sched.h>
#include <sys/param.h>

#include "base/text.h"

size_t rp_crew_size(uint64_t pieces, size_t at_least)
{
    cpu_set_t allowed[8]; /* one holds only 1024 processors */
    size_t processors =
        sched_getaffinity(0, sizeof allowed, allowed) ? 1 : CPU_COUNT_S(sizeof allowed, allowed);
    size_t size = MIN(MAX(processors, at_least), RP_CREW_MAX);
    return MAX(MIN(size, pieces), 1);
}

void rp_crew_start(rp_crew *crew, size_t size, void *(*body)(void *), void *job)
{
    crew->count = 0;
    while (crew->count + 1 < size &&
           !rp_thread_start(&crew->threads[crew->count], "reprieve-store", body, job))
        crew->count++;
}

void rp_crew_join(rp_crew *crew)
{
    while (crew->count)
        pthread_join(crew->threads[--crew->count], NULL);
}

void rp_keep_first_error(rp_first_error *first)
{
    if (!atomic_exchange(&first->is_taken, true))
        RP_COPY(first->text, rp_error());
}
