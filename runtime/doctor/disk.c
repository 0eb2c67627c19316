/* The run directory's file system: who can see it, how much it holds, and how fast it is. */
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "doctor/doctor.h"
#include "run/history.h"
#include "settings/quantity.h"
#include "settings/typed.h"
#include "store/box.h"
#include "store/files.h"
#include "store/manifest.h"
#include "store/writer.h"

#define SUBJECT "directory"
#define MIB (UINT64_C(1) << 20)
#define FIRST_TRIAL (16 * MIB)
#define TRIAL_MAX (512 * MIB)
#define TRIAL_MS (2 * RP_SECOND_MS)
/* keep=auto holds up to four, and one more is being written. */
#define AUTO_KEPT 4

typedef struct {
    rp_doctor *doctor;
    rp_path path; /* the directory, or its nearest ancestor that exists */
    uint64_t used, room;
} disk;

static bool find_existing(disk *place)
{
    rp_path path;
    if (!RP_COPY(path.text, place->doctor->directory)) {
        errno = ENAMETOOLONG;
        return false;
    }
    char *at = path.text;
    while (!realpath(at, place->path.text))
        if (errno != ENOENT || !strcmp(at, ".") || !(at = dirname(at)))
            return false;
    return true;
}

typedef struct {
    char text[64]; /* with a space on each side */
} type_word;

static type_word type_of(const char *path)
{
    type_word type = {" unknown "};
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    size_t longest = 0;
    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
        const char *rest = rp_after(path, mount->mnt_dir);
        size_t length = strlen(mount->mnt_dir);
        if (rest && (!*rest || *rest == '/' || length == 1) && length >= longest) {
            longest = length;
            RP_FORMAT(type.text, " %s ", mount->mnt_type);
        }
    }
    if (mounts)
        endmntent(mounts);
    return type;
}

static void judge_type(disk *place)
{
    rp_doctor *doctor = place->doctor;
    const char *path = place->path.text;
    type_word type = type_of(path);
    bool in_memory = strstr(" tmpfs ramfs ", type.text);
    bool is_local = strstr(" ext2 ext3 ext4 xfs btrfs zfs f2fs overlay ", type.text);
    bool is_shared = strstr(
        " nfs nfs4 lustre gpfs beegfs ceph panfs wekafs cifs smb3 gfs2 ocfs2 fuse.glusterfs ",
        type.text);
    if (in_memory)
        rp_find(doctor, SUBJECT, RP_FAULTY,
                "%s is on%sin this node's memory, and is gone after a reboot", path, type.text);
    else if (is_local && doctor->hosts > 1)
        rp_find(doctor, SUBJECT, RP_FAULTY,
                "%s is on%son this node alone, unless it exports that; on another node a restart "
                "would find no checkpoint",
                path, type.text);
    else if (is_local || is_shared)
        rp_find(doctor, SUBJECT, RP_FINE, "%s is on%s(%s)", path, type.text,
                is_shared ? "shared" : "local, which does for one machine");
    else
        rp_find(doctor, SUBJECT, RP_RISKY,
                "%s is on%s(not known to be shared, or to rename folders atomically)", path,
                type.text);
    if (!is_shared && (!is_local || doctor->hosts > 1))
        rp_prescribe(doctor, "put the run directory on a file system that all nodes share, such as "
                             "NFS, Lustre or GPFS");
}

static void read_checkpoints(disk *place)
{
    rp_doctor *doctor = place->doctor;
    if (doctor->size == RP_NONE)
        doctor->stop_ms = rp_history_read(doctor->directory, RP_NONE).stop_ms;
    rp_catalog catalog;
    if (rp_catalog_read(doctor->directory, &catalog))
        return;
    for (size_t i = 0; i < catalog.count; i++) {
        const rp_commit *commit = &catalog.commits[i];
        if (commit->damage || *commit->manifest.tag)
            continue;
        place->used += rp_manifest_size(&commit->manifest);
        if (doctor->size == RP_NONE)
            doctor->size = (int64_t)rp_manifest_size(&commit->manifest);
    }
    rp_catalog_free(&catalog);
}

static void judge_room(disk *place)
{
    rp_doctor *doctor = place->doctor;
    rp_quantity room = rp_show_size(place->room);
    if (doctor->size == RP_NONE) {
        rp_find(doctor, SUBJECT, RP_WORTH_KNOWING,
                "%s free; it has no checkpoint to take the size from", room.text);
        rp_prescribe(
            doctor,
            "give --size, such as --size=80G, to see whether a save fits in space and time");
        return;
    }
    const rp_value *keep = &doctor->settings.value[RP_SET_KEEP];
    double wanted = (double)(keep->form == RP_GIVEN ? keep->number : AUTO_KEPT) + 1;
    bool fits_one = place->room >= (uint64_t)doctor->size;
    bool fits_all = (double)place->room + (double)place->used >= wanted * (double)doctor->size;
    rp_find(doctor, SUBJECT,
            !fits_one   ? RP_FAULTY
            : !fits_all ? RP_RISKY
                        : RP_FINE,
            "%s free, quotas aside, for checkpoints of %s%s", room.text,
            rp_show_size(doctor->size).text,
            !fits_one   ? ": the next save will fail"
            : !fits_all ? ": saves will fail once the older ones pile up"
                        : "");
    if (!fits_one || !fits_all) {
        rp_prescribe(doctor, "make room for %.0f of them, or set keep lower", wanted);
    } else if (keep->form == RP_ALL && doctor->size) {
        rp_find(doctor, SUBJECT, RP_RISKY, "keep=all, so it is full after %" PRIu64 " more saves",
                place->room / (uint64_t)doctor->size);
        rp_prescribe(doctor, "if the job will make that many, give keep a number");
    }
}

typedef struct {
    reprieve_status status;
    char error[RP_ERROR_MAX];
} outcome;

static void on_written(void *context, reprieve_status status, const rp_shard *shard)
{
    (void)shard;
    outcome *result = context;
    result->status = status;
    RP_COPY(result->error, rp_error());
}

/* As a stop saves. The data is noise, because some file systems compress. */
static reprieve_status time_save(const char *folder, uint64_t size, double *bytes_per_ms)
{
    uint64_t words = size / sizeof(uint64_t), *data = malloc(size);
    rp_state *state = rp_state_new();
    rp_writer *writer = rp_writer_new();
    reprieve_status status = data && state && writer
                                 ? rp_state_add(state, "noise", data, REPRIEVE_U64, 1, &words)
                                 : rp_fail_memory();
    if (!status) {
        for (uint64_t i = 0; i < words; i++)
            data[i] = rp_scramble(i);
        outcome result = {0};
        int64_t began_ms = rp_now_ms();
        unlink(rp_join(folder, rp_shard_name(0).text).text);
        rp_writer_save(writer, state, folder, 0, 0, on_written, &result);
        rp_writer_settle(writer);
        *bytes_per_ms = (double)size / (double)MAX(rp_now_ms() - began_ms, 1);
        status = result.status ? rp_fail(result.status, "%s", result.error) : REPRIEVE_OK;
    }
    rp_writer_free(writer);
    rp_state_free(state);
    free(data);
    return status;
}

static bool takes_direct_io(const char *path)
{
    int file = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (file >= 0)
        close(file);
    return file >= 0;
}

/* A small trial comes first, so that a slow disk does not take minutes. */
static reprieve_status measure_in(disk *place, const char *folder)
{
    rp_doctor *doctor = place->doctor;
    uint64_t most =
        MIN(MIN(TRIAL_MAX, (uint64_t)doctor->size), MIN(place->room, rp_memory_headroom()) / 4);
    most = MAX(most / MIB, 1) * MIB;
    uint64_t size = MIN(most, FIRST_TRIAL);
    double speed;
    reprieve_status status = time_save(folder, size, &speed);
    uint64_t larger = status ? 0 : MIN(most, (uint64_t)(speed * TRIAL_MS) / MIB * MIB);
    if (larger > size)
        status = time_save(folder, size = larger, &speed);
    if (status)
        return status;
    doctor->bytes_per_ms = speed;
    bool is_direct = takes_direct_io(rp_join(folder, rp_shard_name(0).text).text);
    rp_find(doctor, SUBJECT, is_direct ? RP_FINE : RP_WORTH_KNOWING,
            "one process saved %s at %s/s, %s", rp_show_size(size).text,
            rp_show_size((uint64_t)(speed * RP_SECOND_MS)).text,
            is_direct ? "with direct I/O" : "through the page cache, for want of direct I/O");
    return REPRIEVE_OK;
}

static reprieve_status measure(disk *place)
{
    /* Ctrl-C waits until the trial's files are gone. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    rp_path folder = rp_join(place->path.text, ".reprieve-doctor-XXXXXX");
    reprieve_status status =
        mkdtemp(folder.text) ? REPRIEVE_OK : rp_fail_errno("cannot write in %s", place->path.text);
    if (!status) {
        status = measure_in(place, folder.text);
        unlink(rp_join(folder.text, rp_shard_name(0).text).text);
        rmdir(folder.text);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}

void rp_examine_disk(rp_doctor *doctor)
{
    disk place = {.doctor = doctor};
    struct statvfs space;
    if (rp_check_typed_path(doctor->directory)) {
        rp_find(doctor, SUBJECT, RP_FAULTY, "%s", rp_error());
        return;
    }
    if (!find_existing(&place) || statvfs(place.path.text, &space)) {
        rp_set_system_error("cannot use %.300s", doctor->directory);
        rp_find(doctor, SUBJECT, RP_FAULTY, "%s", rp_error());
        return;
    }
    place.room = (uint64_t)space.f_bavail * space.f_frsize;
    judge_type(&place);
    read_checkpoints(&place);
    judge_room(&place);
    if (measure(&place))
        rp_find(doctor, SUBJECT, RP_FAULTY, "%s", rp_error());
}
