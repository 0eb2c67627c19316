#ifndef RP_KEEP_H
#define RP_KEEP_H

#include "settings/settings.h"
#include "store/catalog.h"

/* Sets `unwanted`, which has a flag for each commit, as the `keep` setting says. Does no I/O. */
void rp_choose_unwanted(const rp_catalog *catalog, const rp_value *keep, bool *unwanted);

#endif
