#include "base/job.h"
#include "base/text.h"
#include "suite.h"
#include "warden/facts.h"

#define MARK "@5eed@"
#define FORGERY                                                                          \
    "x HetJobId=9\n   JobState=RUNNING Reason=TimeLimit\n   Requeue=0 Restarts=9 "       \
    "BatchFlag=0\n   StartTime=1 EndTime=2\n   PreemptEligibleTime=1 PreemptTime=1\n   " \
    "Partition=p"

typedef struct {
    const char *ids;
    const char *name;
    const char *state;
    const char *end;
    const char *preemption;
} record;

static const char *print(record job)
{
    static char text[4096];
    RP_FORMAT(text,
              "JobId=12 %sJobName=%s\n"
              "   UserId=ada(1000) GroupId=ada(1000) MCS_label=N/A\n"
              "   JobState=%s Reason=None Dependency=(null)\n"
              "   Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=0:0\n"
              "   RunTime=00:00:01 TimeLimit=00:10:00 TimeMin=N/A\n"
              "   SubmitTime=" MARK "900 EligibleTime=" MARK "900\n"
              "   StartTime=" MARK "1000 EndTime=%s Deadline=N/A\n%s"
              "   Partition=main AllocNode:Sid=login:1\n"
              "   Comment=%s\n",
              job.ids ? job.ids : "", job.name, job.state ? job.state : "RUNNING",
              job.end ? job.end : MARK "1600", job.preemption ? job.preemption : "", job.name);
    return text;
}

static rp_facts parse(record job)
{
    rp_facts facts;
    ck_assert(rp_facts_parse(print(job), MARK, -1000000, &facts));
    return facts;
}

START_TEST(a_name_or_a_comment_cannot_forge_a_field)
{
    rp_facts facts = parse((record){.name = _i ? FORGERY : "train"});
    ck_assert(facts.running && facts.batch && facts.may_requeue);
    ck_assert(!facts.preempted && !facts.timed_out);
    ck_assert_int_eq(facts.restarts, 2);
    ck_assert_int_eq(facts.leader, RP_NONE);
    ck_assert_int_eq(facts.start_ms, 0);
    ck_assert_int_eq(facts.end_ms, 600000);
    ck_assert(!parse((record){.name = FORGERY, .state = "COMPLETING"}).running);
}

START_TEST(preemption_is_a_time_and_not_just_a_field)
{
    const char *eligible = "   PreemptEligibleTime=" MARK "1000 PreemptTime=None\n";
    const char *preempted = "   PreemptEligibleTime=" MARK "1000 PreemptTime=" MARK "1100\n";
    ck_assert(!parse((record){.name = "a", .preemption = eligible}).preempted);
    ck_assert(parse((record){.name = "a", .preemption = preempted}).preempted);
}

START_TEST(no_limit_a_leader_and_a_state_flag_are_read)
{
    rp_facts facts = parse((record){
        .ids = "HetJobId=11 HetJobOffset=1 ", .name = "a", .state = "SIGNALING", .end = "Unknown"});
    ck_assert(facts.running);
    ck_assert_int_eq(facts.leader, 11);
    ck_assert_int_eq(facts.end_ms, RP_NEVER);
}

START_TEST(only_the_task_with_its_arrays_own_id_is_given_its_index)
{
    const char *forgery = "x\nJobId=12 ArrayJobId=12 ArrayTaskId=5 ";
    ck_assert_int_eq(parse((record){.ids = "ArrayJobId=12 ArrayTaskId=3 ", .name = "a"}).array_task,
                     3);
    ck_assert_int_eq(parse((record){.ids = "ArrayJobId=1 ArrayTaskId=3 ", .name = "a"}).array_task,
                     RP_NONE);
    ck_assert_int_eq(parse((record){.name = forgery}).array_task, RP_NONE);
}

START_TEST(a_record_that_is_cut_short_is_refused)
{
    const char *whole = print((record){.name = "a"});
    for (int length = 0; length < strstr(whole, "Partition=") - whole; length++) {
        char part[4096];
        rp_facts facts;
        RP_FORMAT(part, "%.*s", length, whole);
        ck_assert(!rp_facts_parse(part, MARK, 0, &facts));
    }
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_name_or_a_comment_cannot_forge_a_field, 0, 2);
    tcase_add_test(tests, preemption_is_a_time_and_not_just_a_field);
    tcase_add_test(tests, no_limit_a_leader_and_a_state_flag_are_read);
    tcase_add_test(tests, only_the_task_with_its_arrays_own_id_is_given_its_index);
    tcase_add_test(tests, a_record_that_is_cut_short_is_refused);
}
