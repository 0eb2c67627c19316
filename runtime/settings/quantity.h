/* Durations and sizes, as people type and read them. */
#ifndef RP_QUANTITY_H
#define RP_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

/* 90s, 5min, 1.5h, 1h30m, 25ms, hh:mm:ss, d-hh:mm:ss; a bare number is seconds. */
bool rp_parse_duration(const char *text, int64_t *ms);

/* 512M, 1.5GiB, 0; every unit is a power of 1024, as in Slurm. Others need a unit. */
bool rp_parse_size(const char *typed, int64_t *bytes);

typedef struct {
    char text[32];
} rp_quantity;

/* Rounded for reading: "25ms", "1.5s", "1h30m". */
rp_quantity rp_show_duration(int64_t ms);
/* The same: "512 B", "1.5 GiB". */
rp_quantity rp_show_size(uint64_t bytes);

#endif
