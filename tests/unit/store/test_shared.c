/* Replicated and sharded tensors: who writes what, and loading and merging them. */
#include <inttypes.h>
#include <stdio.h>

#include "store/export.h"
#include "tiling.h"

#define TENSORS_MAX 12
#define ROUNDS 60

static uint64_t data_size_of(uint32_t rank)
{
    reprieve_checkpoint *checkpoint;
    rp_shard_file *file;
    assert_ok(rp_checkpoint_open(&checkpoint, "latest"));
    assert_ok(rp_checkpoint_file(checkpoint, rank, &file));
    uint64_t size = rp_shard_data_size(file);
    rp_checkpoint_close(checkpoint);
    return size;
}

static char *read_whole(const char *path, uint64_t size)
{
    char *bytes = malloc(size + 1);
    FILE *file = fopen(path, "r");
    ck_assert_uint_eq(fread(bytes, 1, size + 1, file), size);
    fclose(file);
    return bytes;
}

static void assert_export_holds(const model_tensor *tensors, size_t count, size_t window)
{
    reprieve_checkpoint *checkpoint;
    rp_exported result;
    assert_ok(rp_checkpoint_open(&checkpoint, "latest"));
    assert_ok(rp_export(checkpoint, &(rp_export_request){"out", true, .window = window}, &result));
    rp_checkpoint_close(checkpoint);

    char *bytes = read_whole("out", result.size);
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    json_t *header = json_loadb(bytes + sizeof length, length, 0, NULL);
    ck_assert_uint_eq(json_object_size(header), count + 1);
    uint64_t covered = sizeof length + length;
    for (const model_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const char *dtype;
        json_t *shape;
        json_int_t begin, end;
        ck_assert(!json_unpack(json_object_get(header, tensor->name), "{ss so s[II]}", "dtype",
                               &dtype, "shape", &shape, "data_offsets", &begin, &end));
        ck_assert_str_eq(dtype, rp_dtype_name(tensor->dtype));
        ck_assert_uint_eq(json_array_size(shape), tensor->ndim);
        for (size_t axis = 0; axis < tensor->ndim; axis++)
            ck_assert_uint_eq(json_integer_value(json_array_get(shape, axis)), tensor->shape[axis]);
        rp_spec spec = {tensor->name,  bytes + sizeof length + length + begin,
                        tensor->dtype, tensor->ndim,
                        tensor->shape, true,
                        tensor->shape, .offsets = (uint64_t[AXES_MAX]){0}};
        ck_assert_msg(has_right_bytes(&spec), "\"%s\" is wrong in the export", tensor->name);
        covered += end - begin;
    }
    ck_assert_uint_eq(covered, result.size);
    json_decref(header);
    free(bytes);
}

static world random_world(const model_tensor *tensors, size_t count, bool blank, uint64_t *seed)
{
    world all = world_new(1 + next_random(seed) % WORLD_MAX, blank);
    for (size_t i = 0; i < count; i++)
        hold_at_random(&all, &tensors[i], seed);
    return all;
}

static void go_round(uint64_t seed)
{
    model_tensor tensors[TENSORS_MAX];
    size_t count = 1 + next_random(&seed) % TENSORS_MAX;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        tensors[i] = random_tensor(i, &seed);
        uint64_t bytes = rp_dtype_size(tensors[i].dtype);
        for (size_t axis = 0; axis < tensors[i].ndim; axis++)
            bytes *= tensors[i].shape[axis];
        size += bytes;
    }
    world savers = random_world(tensors, count, false, &seed);
    ck_assert_uint_eq(balance_of(&savers), 0);
    commit_world(&savers, 1);
    uint64_t written = 0;
    for (uint32_t rank = 0; rank < savers.ranks; rank++)
        written += data_size_of(rank);
    ck_assert_uint_eq(written, size);
    world_free(&savers);

    world loaders = random_world(tensors, count, true, &seed);
    for (uint32_t rank = 0; rank < loaders.ranks; rank++)
        assert_ok(load_rank(&loaders, rank, "latest"));
    assert_world_is_right(&loaders);
    world_free(&loaders);
    assert_export_holds(tensors, count, 8 * (1 + size / 160 + next_random(&seed) % (size / 8 + 1)));
    shell("rm -r step-*");
}

/* SEED=N in the environment begins with that round. */
START_TEST(any_tiling_is_written_once_and_comes_back_in_any_other)
{
    int64_t first = 1;
    rp_parse_count(getenv("SEED"), &first);
    for (uint64_t seed = first; seed < (uint64_t)first + ROUNDS; seed++) {
        printf("SEED=%" PRIu64 "\n", seed);
        fflush(stdout);
        go_round(seed);
    }
}
END_TEST

START_TEST(replicas_write_equal_shares_to_within_a_row)
{
    world all = world_new(_i, false);
    const model_tensor large = {"large", REPRIEVE_F32, 3, {1, 1000, 25}};
    hold_everywhere(&all, &large);
    for (int i = 0; i < 300; i++) {
        model_tensor small = {"", REPRIEVE_F16, 1, {100}};
        RP_FORMAT(small.name, "small.%d", i);
        hold_everywhere(&all, &small);
    }
    commit_world(&all, 1);
    for (uint32_t rank = 0; rank < all.ranks; rank++)
        ck_assert_int_le(llabs((long long)data_size_of(rank) - 160000 / _i), 100);
    world_free(&all);
}
END_TEST

static uint64_t bytes_read_so_far(void)
{
    return strtoull(read_file("/proc/self/io") + strlen("rchar:"), NULL, 10);
}

START_TEST(a_rank_reads_only_the_chunks_that_it_needs)
{
    const model_tensor rows = {"rows", REPRIEVE_F64, 2, {16, MIB / 8}};
    world savers = world_new(2, false);
    hold_in_slices(&savers, &rows, 0);
    commit_world(&savers, 1);
    world_free(&savers);
    if (_i)
        drop_from_cache("latest/rank-00001.safetensors");

    world loaders = world_new(8, true);
    hold_in_slices(&loaders, &rows, 0);
    for (uint32_t rank = 0; rank < loaders.ranks; rank++) {
        uint64_t before = bytes_read_so_far();
        assert_ok(load_rank(&loaders, rank, "latest"));
        ck_assert_uint_eq((bytes_read_so_far() - before) / (MIB / 8), 16);
    }
    assert_world_is_right(&loaders);

    flip_bit("latest/rank-00001.safetensors", RP_BLOCK + 3 * MIB, 0);
    for (uint32_t rank = 0; rank < loaders.ranks; rank++)
        ck_assert_int_eq(load_rank(&loaders, rank, "latest"), rank == 5 ? REPRIEVE_ERR_DAMAGED : 0);
    world_free(&loaders);
}
END_TEST

static const model_tensor grid = {"grid", REPRIEVE_F32, 2, {4, 6}};
static const model_tensor other = {"other", REPRIEVE_F32, 2, {4, 6}};

static const struct {
    rp_box second; /* beside the first, which has the top two rows */
    model_tensor tensor;
} mistakes[] = {
    {{{3, 0}, {1, 6}}, {"grid", REPRIEVE_F32, 2, {4, 6}}},  /* a gap */
    {{{1, 0}, {3, 6}}, {"grid", REPRIEVE_F32, 2, {4, 6}}},  /* an overlap */
    {{{1, 0}, {2, 6}}, {"grid", REPRIEVE_F32, 2, {4, 6}}},  /* both, of one size */
    {{{0, 0}, {2, 6}}, {"grid", REPRIEVE_F32, 2, {4, 6}}},  /* the same part */
    {{{2, 0}, {2, 6}}, {"grid", REPRIEVE_I32, 2, {4, 6}}},  /* another type */
    {{{2, 0}, {2, 6}}, {"grid", REPRIEVE_F32, 2, {5, 6}}},  /* another whole */
    {{{2, 0}, {2, 6}}, {"other", REPRIEVE_F32, 2, {4, 6}}}, /* another name */
};

START_TEST(parts_that_several_ranks_have_written_load_once)
{
    world all = world_new(4, false);
    for (uint32_t rank = 0; rank < 4; rank++)
        hold_part(&all, rank, &grid, &(rp_box){{rank / 2 * 2, 0}, {2, 6}}, 0, 1);
    ck_assert_uint_eq(balance_of(&all), 0);
    commit_world(&all, 1);
    world one = world_new(1, true);
    hold_everywhere(&one, &grid);
    assert_ok(load_rank(&one, 0, "latest"));
    assert_world_is_right(&one);
    world_free(&one);
    world_free(&all);
}
END_TEST

START_TEST(parts_that_do_not_tile_neither_balance_nor_load_nor_merge)
{
    world all = world_new(2, false);
    hold_part(&all, 0, &grid, &(rp_box){{0, 0}, {2, 6}}, 0, 1);
    hold_part(&all, 1, &mistakes[_i].tensor, &mistakes[_i].second, 0, 1);
    ck_assert_uint_ne(balance_of(&all), 0);

    commit_world(&all, 1);
    world one = world_new(1, true);
    hold_everywhere(&one, &grid);
    assert_fails(load_rank(&one, 0, "latest"), REPRIEVE_ERR_MISMATCH, "\"grid\"");
    reprieve_checkpoint *checkpoint;
    assert_ok(rp_checkpoint_open(&checkpoint, "latest"));
    assert_fails(rp_export(checkpoint, &(rp_export_request){.path = "out"}, &(rp_exported){0}),
                 REPRIEVE_ERR_MISMATCH, "\"grid\"");
    rp_checkpoint_close(checkpoint);
    world_free(&one);
    world_free(&all);
}
END_TEST

START_TEST(replicas_in_another_order_do_not_balance)
{
    world all = world_new(2, false);
    for (uint32_t rank = 0; rank < 2; rank++) {
        hold_part(&all, rank, rank ? &grid : &other, NULL, rank, 2);
        hold_part(&all, rank, rank ? &other : &grid, NULL, rank, 2);
    }
    ck_assert_uint_ne(balance_of(&all), 0);
    world_free(&all);
}
END_TEST

static world pipeline(bool blank, bool with_second_stage)
{
    world all = world_new(2, blank);
    hold_everywhere(&all, &(model_tensor){"embedding", REPRIEVE_F32, 1, {10}});
    hold_part(&all, 0, &grid, NULL, 0, 1);
    if (with_second_stage)
        hold_part(&all, 1, &other, NULL, 0, 1);
    return all;
}

START_TEST(another_ranks_tensor_is_not_extra_unless_that_rank_has_dropped_it)
{
    world worlds[] = {pipeline(false, true), pipeline(true, true), pipeline(true, false)};
    ck_assert_uint_eq(balance_of(&worlds[0]), 0);
    commit_world(&worlds[0], 1);
    assert_ok(load_rank(&worlds[1], 0, "latest"));
    assert_ok(load_rank(&worlds[1], 1, "latest"));
    assert_world_is_right(&worlds[1]);
    assert_fails(load_rank(&worlds[2], 1, "latest"), REPRIEVE_ERR_MISMATCH, "\"other\" is extra");
    for (size_t i = 0; i < RP_COUNT(worlds); i++)
        world_free(&worlds[i]);
}
END_TEST

START_TEST(columns_of_single_bytes_are_merged)
{
    const model_tensor narrow = {"narrow", REPRIEVE_U8, 2, {400000, 3}};
    world all = world_new(3, false);
    hold_in_slices(&all, &narrow, 1);
    commit_world(&all, 1);
    world_free(&all);
    assert_export_holds(&narrow, 1, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, parts_that_several_ranks_have_written_load_once);
    tcase_add_test(tests, any_tiling_is_written_once_and_comes_back_in_any_other);
    tcase_add_loop_test(tests, replicas_write_equal_shares_to_within_a_row, 1, WORLD_MAX + 1);
    tcase_add_loop_test(tests, a_rank_reads_only_the_chunks_that_it_needs, 0, 2);
    tcase_add_loop_test(tests, parts_that_do_not_tile_neither_balance_nor_load_nor_merge, 0,
                        RP_COUNT(mistakes));
    tcase_add_test(tests, replicas_in_another_order_do_not_balance);
    tcase_add_test(tests, another_ranks_tensor_is_not_extra_unless_that_rank_has_dropped_it);
    tcase_add_test(tests, columns_of_single_bytes_are_merged);
}
