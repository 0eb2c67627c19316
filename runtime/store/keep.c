#include "store/keep.h"

#include "base/clock.h"

#define AUTO_NEWEST 2
#define AUTO_AGE_MS RP_HOUR_MS

/* The others are neither counted nor removed. A damaged manifest may have held a tag. */
static bool is_ordinary(const rp_commit *commit)
{
    return !commit->damage && !commit->foreign && !*commit->manifest.tag;
}

static int64_t time_of(const rp_catalog *catalog, size_t index)
{
    return catalog->commits[index].manifest.run_ms;
}

/* Spares the newest commit that is an hour old, or else the oldest. Also spares the first one made
 * an hour after that, which takes its place once it is an hour old itself. */
static void spare_older(const rp_catalog *catalog, size_t newest, bool *unwanted)
{
    size_t elder = newest;
    for (size_t i = newest; i < catalog->count; i++)
        if (is_ordinary(&catalog->commits[i]) &&
            time_of(catalog, newest) - time_of(catalog, elder) < AUTO_AGE_MS)
            elder = i;
    size_t heir = newest;
    for (size_t i = newest; i < elder; i++)
        if (is_ordinary(&catalog->commits[i]) &&
            time_of(catalog, i) - time_of(catalog, elder) >= AUTO_AGE_MS)
            heir = i;
    unwanted[elder] = unwanted[heir] = false;
}

void rp_choose_unwanted(const rp_catalog *catalog, const rp_value *keep, bool *unwanted)
{
    int64_t wanted = keep->form == RP_AUTO ? AUTO_NEWEST : keep->number;
    int64_t seen = 0;
    size_t newest = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        bool ordinary = is_ordinary(&catalog->commits[i]);
        unwanted[i] = ordinary && keep->form != RP_ALL && seen && seen >= wanted;
        if (ordinary && !seen++)
            newest = i;
    }
    if (seen && keep->form == RP_AUTO)
        spare_older(catalog, newest, unwanted);
}
