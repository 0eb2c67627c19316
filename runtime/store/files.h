/* The file operations that the store's parts share. */
#ifndef RP_FILES_H
#define RP_FILES_H

#include <dirent.h>
#include <jansson.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"

/* What direct I/O needs addresses, offsets and sizes to be multiples of. */
#define RP_BLOCK 4096
#define RP_MANIFEST_FILE "manifest.json"
#define RP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

typedef struct {
    char text[PATH_MAX];
} rp_path;

/* Empty, which no call accepts, if it would be too long. */
rp_path rp_join(const char *folder, const char *name);

typedef struct {
    char text[32];
} rp_file_name;

rp_file_name rp_shard_name(uint32_t rank);

/* The next name other than . and .., or NULL: at the end with errno 0. Takes NULL. */
const char *rp_next_name(DIR *folder);
void rp_close_folder(DIR *folder);
reprieve_status rp_sync_folder(const char *path);

/* A file system that refuses leaves the file buffered, and the two calls below go back to that if
 * it only refuses later. */
void rp_prefer_direct(int fd);
/* Each gives false and errno on failure, which is ENODATA if the file ends early. A read may fill
 * `room` bytes, so that direct I/O can end on a block's edge. */
bool rp_write_at(int fd, const char *bytes, size_t size, uint64_t offset);
bool rp_read_at(int fd, char *bytes, size_t size, size_t room, uint64_t offset);

/* _DAMAGED if it is missing or not a plain file. */
reprieve_status rp_open_stored(const char *path, int *fd, struct stat *info);

/* _DAMAGED unless there is a JSON object, of a sane size. On failure *object is NULL. */
reprieve_status rp_read_object(const char *path, json_t **object, struct stat *info);

/* Creates the file, which must not exist. */
reprieve_status rp_write_json(const char *path, const json_t *content, mode_t mode, bool synced);

#endif
