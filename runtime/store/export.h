/* Writing a checkpoint of any world size as one plain safetensors file. */
#ifndef RP_EXPORT_H
#define RP_EXPORT_H

#include "store/merge.h"
#include "store/progress.h"

typedef struct {
    const char *path;
    bool replace;
    rp_selection selection;
    rp_progress progress;
    size_t window; /* bytes of data in memory at a time: a multiple of 8, or 0 for the default */
} rp_export_request;

typedef struct {
    size_t tensors;
    size_t left_out; /* as in rp_merge */
    uint64_t size;
} rp_exported;

/* Checks all that it reads. After a failure there is no new file. */
reprieve_status rp_export(reprieve_checkpoint *checkpoint, const rp_export_request *request,
                          rp_exported *result);

#endif
