#include "store/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define JSON_FILE_MAX (64 << 20)

rp_path rp_join(const char *folder, const char *name)
{
    rp_path path;
    if (!RP_FORMAT(path.text, "%s/%s", folder, name))
        *path.text = '\0';
    return path;
}

rp_file_name rp_shard_name(uint32_t rank)
{
    rp_file_name name;
    RP_FORMAT(name.text, "rank-%05" PRIu32 ".safetensors", rank);
    return name;
}

const char *rp_next_name(DIR *folder)
{
    if (!folder)
        return NULL;
    errno = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

void rp_close_folder(DIR *folder)
{
    int number = errno;
    if (folder)
        closedir(folder);
    errno = number;
}

reprieve_status rp_sync_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* EINVAL comes from file systems that have no such thing. */
    bool synced = fd >= 0 && (!TEMP_FAILURE_RETRY(fsync(fd)) || errno == EINVAL);
    reprieve_status status = synced ? REPRIEVE_OK : rp_fail_errno("cannot sync %s", path);
    if (fd >= 0)
        close(fd);
    return status;
}

void rp_prefer_direct(int fd)
{
    fcntl(fd, F_SETFL, O_DIRECT);
}

static bool transfer(int fd, char *bytes, size_t size, size_t room, uint64_t offset, bool writing)
{
    bool buffered = false;
    for (size_t done = 0; done < size;) {
        off_t at = (off_t)(offset + done);
        ssize_t moved = writing ? pwrite(fd, bytes + done, room - done, at)
                                : pread(fd, bytes + done, room - done, at);
        if (moved > 0) {
            done += moved;
        } else if (!moved) {
            errno = ENODATA;
            return false;
        } else if (errno == EINVAL && !buffered) {
            buffered = true;
            fcntl(fd, F_SETFL, 0);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

bool rp_write_at(int fd, const char *bytes, size_t size, uint64_t offset)
{
    return transfer(fd, (char *)bytes, size, size, offset, true);
}

bool rp_read_at(int fd, char *bytes, size_t size, size_t room, uint64_t offset)
{
    return transfer(fd, bytes, size, room, offset, false);
}

reprieve_status rp_open_stored(const char *path, int *fd, struct stat *info)
{
    /* Without O_NONBLOCK, a pipe in the file's place would hold us for ever. */
    *fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (*fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP
                   ? rp_fail(REPRIEVE_ERR_DAMAGED, "%s is missing", path)
                   : rp_fail_errno("cannot open %s", path);
    reprieve_status status = REPRIEVE_OK;
    if (fstat(*fd, info) || fcntl(*fd, F_SETFL, 0))
        status = rp_fail_errno("cannot read %s", path);
    else if (!S_ISREG(info->st_mode))
        status = rp_fail(REPRIEVE_ERR_DAMAGED, "%s is not a plain file", path);
    if (status) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

static reprieve_status parse_object(const char *text, size_t size, const char *path,
                                    json_t **object)
{
    /* Jansson reports some failed allocations as bad syntax, which would pass for damage. */
    errno = 0;
    *object = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    if (json_is_object(*object))
        return REPRIEVE_OK;
    if (!*object && errno == ENOMEM)
        return rp_fail_memory();
    json_decref(*object);
    *object = NULL;
    return rp_fail(REPRIEVE_ERR_DAMAGED, "%s does not hold a JSON object", path);
}

static reprieve_status read_and_parse(int fd, size_t size, const char *path, json_t **object)
{
    if (size > JSON_FILE_MAX)
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s is far too large", path);
    char *text = malloc(size + 1);
    if (!text)
        return rp_fail_memory();
    reprieve_status status = rp_read_at(fd, text, size, size, 0)
                                 ? parse_object(text, size, path, object)
                                 : rp_fail_errno("cannot read %s", path);
    free(text);
    return status;
}

reprieve_status rp_read_object(const char *path, json_t **object, struct stat *info)
{
    *object = NULL;
    int fd;
    reprieve_status status = rp_open_stored(path, &fd, info);
    if (status)
        return status;
    status = read_and_parse(fd, info->st_size, path, object);
    close(fd);
    return status;
}

static reprieve_status write_new(const char *path, const char *bytes, size_t size, mode_t mode,
                                 bool synced)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return rp_fail_errno("cannot create %s", path);
    reprieve_status status = REPRIEVE_OK;
    if (!rp_write_at(fd, bytes, size, 0) || (synced && TEMP_FAILURE_RETRY(fdatasync(fd))))
        status = rp_fail_errno("cannot write %s", path);
    if (close(fd) && !status)
        status = rp_fail_errno("cannot write %s", path);
    return status;
}

reprieve_status rp_write_json(const char *path, const json_t *content, mode_t mode, bool synced)
{
    char *text = json_dumps(content, JSON_INDENT(1));
    if (!text)
        return rp_fail_memory();
    size_t length = strlen(text);
    text[length++] = '\n';
    reprieve_status status =
        length > JSON_FILE_MAX
            ? rp_fail(REPRIEVE_ERR_USAGE, "%s would be too large to read back", path)
            : write_new(path, text, length, mode, synced);
    free(text);
    return status;
}
