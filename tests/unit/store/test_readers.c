/* Loading, listing, verifying and exporting, with no run or beside one. */
#include <signal.h>
#include <sys/wait.h>

#include "store/export.h"
#include "store/verify.h"
#include "tiling.h"

#define ANY ((rp_choice){REPRIEVE_NEWEST, NULL})

static uint64_t step_read;
static void (*meanwhile)(void); /* happens once, in the middle of a read */

static void let_it_happen(void)
{
    void (*event)(void) = meanwhile;
    meanwhile = NULL;
    if (event)
        event();
}

static reprieve_status read_sample(void *unused, reprieve_checkpoint *checkpoint)
{
    (void)unused;
    let_it_happen();
    step_read = reprieve_checkpoint_step(checkpoint);
    char bytes[STEP_STATE_SIZE];
    assert_ok(reprieve_want(checkpoint, "bytes", bytes, REPRIEVE_U8, 1, &(uint64_t){sizeof bytes},
                            NULL, NULL));
    reprieve_status status = reprieve_read(checkpoint, 0);
    sample expected = sample_of_bytes(sizeof bytes, step_read);
    ck_assert(status || !memcmp(bytes, expected.bytes, sizeof bytes));
    sample_free(&expected);
    return status;
}

static reprieve_status load_from(const char *path, int64_t step, const char *tag)
{
    return reprieve_load(path, step, tag, read_sample, NULL);
}

static void commit_tagged(uint64_t step, const char *tag)
{
    rp_owner *owner = claim_here();
    commit_step(owner, step, tag);
    rp_owner_release(owner);
}

static void train(void)
{
    static const char *const tags[] = {"", "best", "", "best"};
    for (size_t i = 0; i < RP_COUNT(tags); i++)
        commit_tagged(i + 1, tags[i]);
}

START_TEST(a_load_chooses_by_step_tag_or_folder)
{
    static const struct {
        const char *path;
        int64_t step;
        const char *tag;
        uint64_t expected;
    } cases[] = {{".", REPRIEVE_NEWEST, NULL, 3},
                 {".", 1, NULL, 1},
                 {".", 2, NULL, 2},
                 {".", REPRIEVE_NEWEST, "best", 4},
                 {".", 2, "best", 2},
                 {"latest", REPRIEVE_NEWEST, NULL, 4}};
    assert_fails(load_from(".", REPRIEVE_NEWEST, NULL), REPRIEVE_ERR_MISMATCH, "has no checkpoint");
    train();
    for (size_t i = 0; i < RP_COUNT(cases); i++) {
        assert_ok(load_from(cases[i].path, cases[i].step, cases[i].tag));
        ck_assert_uint_eq(step_read, cases[i].expected);
    }
    assert_fails(load_from(".", 3, "best"), REPRIEVE_ERR_MISMATCH, "it has step-000000004 (best)");
    assert_fails(load_from(".", REPRIEVE_NEWEST, ""), REPRIEVE_ERR_MISMATCH, "with the tag");
    assert_fails(load_from("latest", 3, NULL), REPRIEVE_ERR_USAGE, "is one checkpoint");
    assert_fails(load_from("nowhere", 3, NULL), REPRIEVE_ERR_SYSTEM, "No such file");
    assert_fails(load_from(".", -2, NULL), REPRIEVE_ERR_USAGE, "not negative");
    assert_fails(load_from(NULL, 1, NULL), REPRIEVE_ERR_USAGE, "give a directory");
}
END_TEST

START_TEST(a_load_passes_over_damage_and_moves_nothing)
{
    train();
    flip_bit("step-000000003/rank-00000.safetensors", RP_BLOCK, 0);
    write_file("step-000000004/manifest.json", "{");
    assert_ok(load_from(".", REPRIEVE_NEWEST, NULL));
    ck_assert_uint_eq(step_read, 1);
    assert_fails(load_from(".", 3, NULL), REPRIEVE_ERR_DAMAGED, "fails its checksum");
    assert_fails(load_from(".", 4, NULL), REPRIEVE_ERR_DAMAGED, "manifest.json");
    assert_fails(load_from(".", 9, NULL), REPRIEVE_ERR_MISMATCH, "no checkpoint of step 9");
    ck_assert_str_eq(names("damaged-*"), "");

    char *text;
    assert_ok(reprieve_list(".", &text));
    json_t *list = json_loads(text, 0, NULL);
    const char *damage, *tag;
    json_int_t step, ranks, size;
    ck_assert(!json_unpack(list, "[{ss} {sI sI sI sn} {ss} {} !]", "damage", &damage, "step", &step,
                           "world_size", &ranks, "size", &size, "tag", "tag", &tag));
    ck_assert(step == 3 && ranks == 1 && size == RP_BLOCK + STEP_STATE_SIZE);
    ck_assert_str_eq(tag, "best");
    json_decref(list);
    free(text);
}
END_TEST

static void save_and_prune(uint64_t step)
{
    rp_owner *owner = claim_here();
    commit_step(owner, step, "");
    assert_ok(prune_to(owner, 1));
    rp_owner_release(owner);
}

static void run_moves_on(void)
{
    save_and_prune(9);
}

/* The name of the commit that is being read then belongs to one with other files. */
static void run_reuses_the_name(void)
{
    save_and_prune(9);
    rp_owner *owner = claim_here();
    char staging[PATH_MAX];
    rp_staging_path(staging, here(), rp_owner_epoch(owner), 1, 0);
    sample other = sample_of_bytes(STEP_STATE_SIZE, 1);
    assert_ok(rp_state_add(other.state, "more", NULL, REPRIEVE_U8, 1, &(uint64_t){0}));
    rp_shard shard = save(other.state, staging, 0, SNAPSHOT);
    assert_ok(commit_staged(owner, 1, &shard, ""));
    sample_free(&other);
    rp_owner_release(owner);
}

START_TEST(a_load_that_is_overtaken_by_pruning_gives_the_newer_checkpoint)
{
    commit_tagged(1, "");
    meanwhile = _i / 2 ? run_reuses_the_name : run_moves_on;
    assert_ok(load_from(_i % 2 ? "latest" : ".", REPRIEVE_NEWEST, NULL));
    ck_assert_uint_eq(step_read, _i / 2 ? 1 : 9);
}
END_TEST

static reprieve_status misuse(void *unused, reprieve_checkpoint *checkpoint)
{
    (void)unused;
    reprieve_dtype dtype;
    size_t ndim;
    const uint64_t *shape;
    ck_assert_uint_eq(reprieve_checkpoint_world_size(checkpoint), 2);
    assert_ok(reprieve_describe(checkpoint, 1, "grid", &dtype, &ndim, &shape));
    ck_assert(dtype == REPRIEVE_F32 && ndim == 2 && shape[0] == 4 && shape[1] == 6);
    assert_fails(reprieve_describe(checkpoint, 2, "grid", &dtype, &ndim, &shape),
                 REPRIEVE_ERR_USAGE, "has no rank 2");
    assert_fails(reprieve_describe(checkpoint, 0, "other", &dtype, &ndim, &shape),
                 REPRIEVE_ERR_MISMATCH, "\"other\" is missing");
    assert_fails(reprieve_describe(checkpoint, 0, NULL, &dtype, &ndim, &shape), REPRIEVE_ERR_USAGE,
                 "name");
    assert_ok(reprieve_want(checkpoint, "grid", NULL, dtype, ndim, shape, NULL, NULL));
    assert_fails(reprieve_read(checkpoint, 0), REPRIEVE_ERR_USAGE, "allocate it first");

    float data[6];
    rp_spec middle = {
        "grid", data, dtype, ndim, (uint64_t[]){2, 3}, true, shape, .offsets = (uint64_t[]){1, 2}};
    assert_fails(reprieve_want(checkpoint, "grid", data, dtype, ndim, middle.shape, shape,
                               (uint64_t[]){3, 2}),
                 REPRIEVE_ERR_USAGE, "does not lie within");
    assert_ok(
        reprieve_want(checkpoint, "grid", data, dtype, ndim, middle.shape, shape, middle.offsets));
    assert_ok(reprieve_read(checkpoint, 1));
    ck_assert(has_right_bytes(&middle));
    return reprieve_fail(REPRIEVE_ERR_PROGRAM, "not this one");
}

static void commit_grid(uint64_t step)
{
    world all = world_new(2, false);
    hold_in_slices(&all, &(model_tensor){"grid", REPRIEVE_F32, 2, {4, 6}}, 1);
    commit_world(&all, step);
    world_free(&all);
}

START_TEST(a_reader_takes_any_part_and_hears_of_its_mistakes)
{
    commit_grid(1);
    assert_fails(reprieve_load(".", 1, NULL, misuse, NULL), REPRIEVE_ERR_PROGRAM, "not this one");
}
END_TEST

static char verdicts[256];

static void note_verdict(void *unused, const char *name, rp_verdict verdict)
{
    (void)unused;
    static const char *const words[] = {"whole", "damaged", "unreadable", "pruned"};
    RP_APPEND(verdicts, "%s%s:%s", *verdicts ? " " : "", name + strlen("step-00000000"),
              words[verdict]);
}

static void on_progress(void *unused, uint64_t done, uint64_t total)
{
    (void)unused;
    ck_assert_uint_le(done, total);
    let_it_happen();
}

static const char *verify(const char *path, rp_choice choice)
{
    *verdicts = '\0';
    assert_ok(rp_verify(path, choice, (rp_progress){on_progress, NULL}, note_verdict, NULL));
    return verdicts;
}

START_TEST(verify_tells_damage_from_a_read_error)
{
    train();
    flip_bit("step-000000002/rank-00000.safetensors", RP_BLOCK + STEP_STATE_SIZE - 1, 7);
    unlink("step-000000003/manifest.json");
    ck_assert_str_eq(verify(".", ANY), "4:whole 3:damaged 2:damaged 1:whole");
    ck_assert_str_eq(verify(".", (rp_choice){1, NULL}), "1:whole");
    ck_assert_str_eq(verify("step-000000003", ANY), "3:damaged");
    inject("FAULT_FAIL_READ_WHILE", ".");
    ck_assert_str_eq(verify("latest", ANY), "4:unreadable");
}
END_TEST

START_TEST(verify_finds_a_flip_in_any_chunk_of_a_long_file)
{
    rp_owner *owner = claim_here();
    char staging[PATH_MAX];
    rp_staging_path(staging, here(), rp_owner_epoch(owner), 1, 0);
    sample zeros = sample_of_bytes(257 * MIB + 1, 0);
    rp_shard shard = save(zeros.state, staging, 0, STREAM);
    assert_ok(commit_staged(owner, 1, &shard, ""));
    sample_free(&zeros);
    rp_owner_release(owner);
    for (uint64_t chunk = 255; chunk <= 257; chunk++) {
        flip_bit("latest/rank-00000.safetensors", RP_BLOCK + chunk * MIB, 0);
        ck_assert_str_eq(verify(".", ANY), "1:damaged");
        flip_bit("latest/rank-00000.safetensors", RP_BLOCK + chunk * MIB, 0);
    }
    ck_assert_str_eq(verify(".", ANY), "1:whole");
}
END_TEST

START_TEST(verify_does_not_take_pruning_for_damage)
{
    commit_grid(1);
    commit_grid(2);
    meanwhile = run_moves_on;
    ck_assert_str_eq(verify(".", ANY), "2:pruned 1:pruned 9:whole");
}
END_TEST

static reprieve_status export_to(const char *path, bool replace)
{
    reprieve_checkpoint *checkpoint;
    assert_ok(rp_checkpoint_open(&checkpoint, "latest"));
    rp_export_request request = {path, replace, .progress = {on_progress, NULL}, .window = 2048};
    reprieve_status status = rp_export(checkpoint, &request, &(rp_exported){0});
    rp_checkpoint_close(checkpoint);
    return status;
}

static void someone_takes_the_name(void)
{
    ck_assert_int_eq(!!*names(".reprieve-partial-*"), !!getenv("FAULT_NO_TMPFILE"));
    write_file("out", "theirs");
}

START_TEST(an_export_replaces_only_a_plain_file_and_only_when_told)
{
    commit_tagged(1, "");
    if (_i)
        inject("FAULT_NO_TMPFILE", "1");
    meanwhile = someone_takes_the_name;
    assert_fails(export_to("out", false), REPRIEVE_ERR_USAGE, "out exists");
    assert_fails(export_to("out", false), REPRIEVE_ERR_USAGE, "out exists");
    ck_assert_str_eq(read_file("out"), "theirs");
    assert_fails(export_to("latest", true), REPRIEVE_ERR_USAGE, "not a plain file");
    assert_fails(export_to("no/where", true), REPRIEVE_ERR_SYSTEM, "cannot create no/where");
    assert_ok(export_to("out", true));
    assert_ok(export_to("new", false));
    shell("cmp out new");
    flip_bit("latest/rank-00000.safetensors", RP_BLOCK, 0);
    assert_fails(export_to("other", false), REPRIEVE_ERR_DAMAGED, "fails its checksum");
    ck_assert_str_eq(names("o*"), "out");
    ck_assert_str_eq(names(".r*"), ".reprieve");
}
END_TEST

START_TEST(a_kill_or_failure_at_any_point_of_an_export_leaves_the_old_file_or_the_new)
{
    commit_tagged(1, "");
    assert_ok(export_to("new", false));
    write_file("old", "old");
    int point = 0;
    do {
        shell("cp old out; rm -f fired");
        pid_t child = fork();
        if (!child) {
            char number[16];
            RP_FORMAT(number, "%d", point + 1);
            inject(_i ? "FAULT_KILL_AT" : "FAULT_FAIL_AT", number);
            inject("FAULT_FIRED", "fired");
            _exit(export_to("out", true) != REPRIEVE_OK);
        }
        int status;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert(WIFEXITED(status) || WTERMSIG(status) == SIGKILL);
        shell(!status ? "cmp out new" : _i ? "cmp -s out new || cmp out old" : "cmp out old");
        ck_assert(_i || !*names(".reprieve-*"));
    } while (++point && !access("fired", F_OK));
    ck_assert_int_gt(point, 8);
}
END_TEST

/* Long names reach the limit sooner. Gives the first refusal. */
static reprieve_status add_long_names(rp_state *state, int first, int end)
{
    static char name[RP_NAME_MAX + 1];
    reprieve_status status = REPRIEVE_OK;
    for (int number = first; !status && number < end; number++) {
        RP_FORMAT(name, "%0*d", RP_NAME_MAX, number);
        status = rp_state_put(
            state, &(rp_spec){name, NULL, REPRIEVE_U8, 1, &(uint64_t){0}, .shared = true});
    }
    return status;
}

START_TEST(more_tensors_than_a_header_holds_are_refused_when_registered_or_merged)
{
    world all = world_new(2, false);
    assert_fails(add_long_names(all.states[0], 0, 25000), REPRIEVE_ERR_USAGE, "fewer tensors");
    assert_ok(add_long_names(all.states[1], 25000, 25100));
    commit_world(&all, 1);
    world_free(&all);
    ck_assert_str_eq(verify(".", ANY), "1:whole");
    assert_fails(export_to("out", false), REPRIEVE_ERR_USAGE, "too many for one safetensors file");
    ck_assert_str_eq(names("o*"), "");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_load_chooses_by_step_tag_or_folder);
    tcase_add_test(tests, a_load_passes_over_damage_and_moves_nothing);
    tcase_add_loop_test(tests, a_load_that_is_overtaken_by_pruning_gives_the_newer_checkpoint, 0,
                        4);
    tcase_add_test(tests, a_reader_takes_any_part_and_hears_of_its_mistakes);
    tcase_add_test(tests, verify_tells_damage_from_a_read_error);
    tcase_add_test(tests, verify_finds_a_flip_in_any_chunk_of_a_long_file);
    tcase_add_test(tests, verify_does_not_take_pruning_for_damage);
    tcase_add_loop_test(tests, an_export_replaces_only_a_plain_file_and_only_when_told, 0, 2);
    tcase_add_test(tests, more_tensors_than_a_header_holds_are_refused_when_registered_or_merged);
    tcase_add_loop_test(
        tests, a_kill_or_failure_at_any_point_of_an_export_leaves_the_old_file_or_the_new, 0, 2);
}
