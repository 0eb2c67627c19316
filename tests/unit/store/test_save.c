#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "sample.h"
#include "store/copy.h"
#include "store/layout.h"
#include "store/save.h"

#define FILE_0 "rank-00000.safetensors"
/* More spans than a stream has slots. */
#define LARGE (7 * RP_SPAN + 12345)

static const uint64_t modes[] = {SNAPSHOT, STREAM};

START_TEST(the_checksum_is_crc32c_at_any_alignment)
{
    ck_assert_uint_eq(rp_crc(0, "123456789", 9), 0xe3069283);
    sample from = sample_new(5000, 1);
    for (size_t shift = 0; shift < 70; shift++) {
        _Alignas(64) char to[5100] = {0};
        size_t size = shift * 71;
        ck_assert_uint_eq(rp_copy_with_crc(7, to + shift, from.bytes + 1, size),
                          rp_crc(7, from.bytes + 1, size));
        ck_assert(!memcmp(to + shift, from.bytes + 1, size) && !to[shift + size]);
    }
    sample_free(&from);
}
END_TEST

START_TEST(sizes_around_every_edge_come_back)
{
    const size_t edges[] = {1, RP_BLOCK, RP_CHUNK, RP_SPAN, 2 * RP_SPAN, 6 * RP_SPAN};
    for (size_t i = 0; i < RP_COUNT(edges); i++) {
        for (size_t size = edges[i] - 1; size <= edges[i] + 1; size++) {
            sample state = sample_of_bytes(size, size + 1);
            rp_shard shard = save(state.state, ".", 0, modes[_i]);
            ck_assert_uint_eq(shard.size, RP_BLOCK + size);
            assert_holds(".", &shard, size, size + 1);
            sample_free(&state);
        }
    }
}
END_TEST

START_TEST(a_file_in_the_page_cache_and_one_on_disk_both_load)
{
    sample state = sample_of_bytes(LARGE, 3);
    rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
    shell("cat " FILE_0 " >/dev/null");
    assert_holds(".", &shard, LARGE, 3);
    drop_from_cache(FILE_0);
    assert_holds(".", &shard, LARGE, 3);
    sample_free(&state);
}
END_TEST

START_TEST(a_state_with_no_tensors_comes_back)
{
    rp_state *state = rp_state_new();
    rp_shard shard = save(state, ".", 0, modes[_i]);
    assert_ok(load(".", &shard, state));
    rp_state_free(state);
}
END_TEST

START_TEST(the_header_is_as_documented)
{
    rp_state *state = rp_state_new();
    double scalar = 0;
    assert_ok(rp_state_add(state, "a\"\n", "9", REPRIEVE_U8, 2, (uint64_t[]){1, 1}));
    assert_ok(rp_state_add(state, "none", NULL, REPRIEVE_BF16, 2, (uint64_t[]){3, 0}));
    assert_ok(rp_state_add(state, "b", memcpy(&scalar, "12345678", 8), REPRIEVE_F64, 0, NULL));
    save(state, ".", 0, SNAPSHOT);
    const char *file = read_file(FILE_0);
    const char header[] =
        "\xf8\x0f\0\0\0\0\0\0{\"__metadata__\":{\"reprieve.chunk_bytes\":\"1048576\","
        "\"reprieve.crc32c\":\"e3069283\",\"reprieve.placement\":\"-;-;-;\"},"
        "\"a\\\"\\n\":{\"dtype\":\"U8\",\"shape\":[1,1],\"data_offsets\":[8,9]},"
        "\"none\":{\"dtype\":\"BF16\",\"shape\":[3,0],\"data_offsets\":[8,8]},"
        "\"b\":{\"dtype\":\"F64\",\"shape\":[],\"data_offsets\":[0,8]}}";
    ck_assert_mem_eq(file, header, sizeof header - 1);
    ck_assert_uint_eq(sizeof header - 1 + strspn(file + sizeof header - 1, " "), RP_BLOCK);
    ck_assert_str_eq(file + RP_BLOCK, "123456789");
    rp_state_free(state);
}
END_TEST

/* The same seed gives the same tensors at the same places, whichever way they are added. */
static sample random_state(uint64_t seed, size_t count, uint64_t largest, bool fill, bool reversed)
{
    static const struct {
        reprieve_dtype dtype;
        size_t size;
    } kinds[] = {{REPRIEVE_BOOL, 1}, {REPRIEVE_BF16, 2}, {REPRIEVE_F32, 4}, {REPRIEVE_I64, 8}};
    struct {
        size_t kind, count, at;
    } *plan = calloc(count, sizeof *plan);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        plan[i].kind = next_random(&seed) % RP_COUNT(kinds);
        plan[i].count = next_random(&seed) % largest;
        plan[i].count >>= next_random(&seed) % 4 * 6;
        plan[i].at = size;
        size += plan[i].count * kinds[plan[i].kind].size;
    }
    sample made = sample_new(size, fill ? seed : 0);
    for (size_t n = 0; n < count; n++) {
        size_t i = reversed ? count - 1 - n : n;
        char name[64];
        RP_FORMAT(name, i % 5 ? "layer.%zu" : "\xc3\xa9\\\t\"%zu", i);
        made.used = plan[i].at;
        sample_add(&made, name, kinds[plan[i].kind].dtype, kinds[plan[i].kind].size, plan[i].count);
    }
    free(plan);
    return made;
}

static void round_trip(uint64_t seed, size_t count, uint64_t largest)
{
    sample saved = random_state(seed, count, largest, true, false);
    rp_shard shard = save(saved.state, ".", 0, modes[seed % 2]);
    for (int reversed = 0; reversed < 2; reversed++) {
        sample loaded = random_state(seed, count, largest, false, reversed);
        assert_ok(load(".", &shard, loaded.state));
        ck_assert_msg(!memcmp(saved.bytes, loaded.bytes, saved.size), "seed %" PRIu64, seed);
        sample_free(&loaded);
    }
    sample_free(&saved);
}

START_TEST(random_states_come_back_in_any_order_of_registration)
{
    round_trip(_i, 1 + _i * 3, 400000);
}
END_TEST

START_TEST(two_hundred_thousand_tensors_come_back)
{
    round_trip(2, 200000, 100);
}
END_TEST

/* ThreadSanitizer would need several times this tensor's size for its own records. */
#ifndef __SANITIZE_THREAD__
/* Every stretch of the tensor maps the same memory, except the last, which lies past 4 GiB. */
static char *map_huge(size_t stretch, size_t stretches)
{
    char *start = mmap(NULL, stretch * stretches, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int fd = memfd_create("stretch", 0);
    ck_assert(start != MAP_FAILED && !ftruncate(fd, stretch));
    for (size_t i = 0; i < stretches - 1; i++)
        ck_assert(mmap(start + i * stretch, stretch, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                       fd, 0) != MAP_FAILED);
    close(fd);
    return start;
}

START_TEST(a_tensor_over_four_gib_comes_back)
{
    const size_t stretch = 16 * MIB;
    uint64_t size = 257 * stretch;
    char *data = map_huge(stretch, 257);
    char after = 'c';
    rp_state *state = rp_state_new();
    assert_ok(rp_state_add(state, "huge", data, REPRIEVE_U8, 1, &size));
    assert_ok(rp_state_add(state, "after", &after, REPRIEVE_U8, 0, NULL));
    ck_assert_uint_le(rp_save_buffer_size(state, true), 128 * MIB);

    data[stretch - 1] = 'a';
    data[size - 1] = 'b';
    rp_shard shard = save(state, ".", 0, STREAM);
    data[stretch - 1] = data[size - 1] = after = 0;
    assert_ok(load(".", &shard, state));
    ck_assert(data[stretch - 1] == 'a' && data[size - 1] == 'b' && after == 'c');
    unlink(FILE_0);
    rp_state_free(state);
}
END_TEST
#endif

START_TEST(the_state_may_change_or_go_before_the_file_is_synced)
{
    write_file("hold", "");
    inject("FAULT_HOLD_WHILE", "hold");
    sample state = sample_of_bytes(LARGE, 5);
    rp_writer *writer = rp_writer_new();
    outcome result = {0};
    rp_writer_save(writer, state.state, "new", 0, modes[_i], note_outcome, &result);
    memset(state.bytes, 0, LARGE);
    sample_free(&state);
    ck_assert_int_eq(result.calls, 0);

    unlink("hold");
    rp_writer_free(writer);
    assert_holds("new", &result.shard, LARGE, 5);
}
END_TEST

START_TEST(one_writer_serves_states_of_changing_sizes)
{
    const size_t sizes[] = {LARGE, 10, 2 * RP_SPAN + 1, 2 * LARGE, LARGE, 0};
    outcome results[RP_COUNT(sizes)] = {0};
    rp_writer *writer = rp_writer_new();
    for (size_t i = 0; i < RP_COUNT(sizes); i++) {
        sample state = sample_of_bytes(sizes[i], i + 1);
        rp_writer_reserve(writer, state.state, LARGE);
        rp_writer_save(writer, state.state, (char[]){'a' + i, 0}, 0, LARGE, note_outcome,
                       &results[i]);
        sample_free(&state);
    }
    rp_writer_free(writer);
    for (size_t i = 0; i < RP_COUNT(sizes); i++) {
        ck_assert_int_eq(results[i].calls, 1);
        assert_holds((char[]){'a' + i, 0}, &results[i].shard, sizes[i], i + 1);
    }
}
END_TEST

START_TEST(a_file_system_without_direct_io_works)
{
    inject("FAULT_NO_DIRECT", _i / 2 ? "late" : "1");
    sample state = sample_of_bytes(LARGE, 6);
    rp_shard shard = save(state.state, ".", 0, modes[_i % 2]);
    drop_from_cache(FILE_0);
    assert_holds(".", &shard, LARGE, 6);
    sample_free(&state);
}
END_TEST

START_TEST(a_failed_write_is_reported_and_leaves_no_file)
{
    sample state = sample_of_bytes(_i / 2 ? LARGE : 10, 7);
    write_file("full", "");
    inject("FAULT_FAIL_WHILE", "full");
    outcome result = try_save(state.state, "new", 3, modes[_i % 2]);
    ck_assert_int_eq(result.status, REPRIEVE_ERR_SYSTEM);
    assert_contains(result.error, "new/rank-00003.safetensors: No space left on device; free");
    ck_assert_str_eq(names("new/*"), "");

    result = try_save(state.state, "no/parent", 0, modes[_i % 2]);
    ck_assert_int_eq(result.status, REPRIEVE_ERR_SYSTEM);
    assert_contains(result.error, "cannot create no/parent");
    sample_free(&state);
}
END_TEST

START_TEST(a_snapshot_that_finds_no_memory_streams)
{
    const size_t size = 256 * MIB;
    sample state = sample_of_bytes(size, 8);
    struct rlimit before;
    getrlimit(RLIMIT_AS, &before);
    rlim_t in_use = strtoull(read_file("/proc/self/statm"), NULL, 10) * getpagesize();
    ck_assert(!setrlimit(RLIMIT_AS, &(struct rlimit){in_use + size - MIB, before.rlim_max}));
    rp_shard shard = save(state.state, ".", 0, SNAPSHOT);
    setrlimit(RLIMIT_AS, &before);
    /* The checksums vouch for the contents. */
    assert_ok(load(".", &shard, state.state));
    unlink(FILE_0);
    sample_free(&state);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_checksum_is_crc32c_at_any_alignment);
    tcase_add_loop_test(tests, sizes_around_every_edge_come_back, 0, 2);
    tcase_add_test(tests, a_file_in_the_page_cache_and_one_on_disk_both_load);
    tcase_add_loop_test(tests, a_state_with_no_tensors_comes_back, 0, 2);
    tcase_add_test(tests, the_header_is_as_documented);
    tcase_add_loop_test(tests, random_states_come_back_in_any_order_of_registration, 0, 40);
    tcase_add_test(tests, two_hundred_thousand_tensors_come_back);
#ifndef __SANITIZE_THREAD__
    tcase_add_test(tests, a_tensor_over_four_gib_comes_back);
#endif
    tcase_add_loop_test(tests, the_state_may_change_or_go_before_the_file_is_synced, 0, 2);
    tcase_add_test(tests, one_writer_serves_states_of_changing_sizes);
    tcase_add_loop_test(tests, a_file_system_without_direct_io_works, 0, 4);
    tcase_add_loop_test(tests, a_failed_write_is_reported_and_leaves_no_file, 0, 4);
    tcase_add_test(tests, a_snapshot_that_finds_no_memory_streams);
}
