/* The page's figure: steps over time, above a band that shows what the time went to. Runs are laid
 * end to end, so that clocks which differ cannot make them overlap. */
#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "command/report.h"

#define SIDE 1000.0 /* of both drawings, which the browser stretches */
#define TIME_TICKS 5
#define STEP_TICKS_MAX 6
#define DOTS_MAX 150
/* A pause of weeks between two jobs would squeeze out all else. */
#define PAUSE_SHARE 10

typedef struct {
    FILE *to;
    const rp_story *story;
    double pause_max_ms, whole_ms;
    int64_t least_step, tick_steps, ticks;
    bool shortened;
} figure;

static double gap_ms(const figure *plot, const rp_chapter *run)
{
    return (double)run->spent_ms[RP_QUEUED] +
           MIN((double)run->spent_ms[RP_PAUSED], plot->pause_max_ms);
}

static void scale_time(figure *plot)
{
    const rp_story *story = plot->story;
    for (rp_use use = 0; use < RP_PAUSED; use++)
        plot->pause_max_ms += (double)story->spent_ms[use] / PAUSE_SHARE;
    for (const rp_chapter *run = story->runs; run < story->runs + story->count; run++) {
        plot->whole_ms += gap_ms(plot, run) + (double)run->length_ms;
        plot->shortened |= (double)run->spent_ms[RP_PAUSED] > plot->pause_max_ms;
    }
    plot->whole_ms = MAX(plot->whole_ms, 1);
}

/* Ticks fall on 1, 2 or 5 times a power of ten. */
static void scale_steps(figure *plot)
{
    const rp_story *story = plot->story;
    int64_t least = INT64_MAX, most = 1;
    for (const rp_chapter *run = story->runs; run < story->runs + story->count; run++) {
        least = run->first_step == RP_NONE ? least : MIN(least, run->first_step);
        most = MAX(most, run->reached_step);
    }
    least = MIN(least, most - 1);
    int64_t tick = 1;
    for (int i = 0; (most - least) / tick >= STEP_TICKS_MAX; i++)
        tick = i % 3 == 1 ? tick / 2 * 5 : tick * 2;
    plot->tick_steps = tick;
    plot->least_step = least - least % tick;
    plot->ticks = (most - plot->least_step + tick - 1) / tick;
}

static double x_of(const figure *plot, double ms)
{
    return SIDE * ms / plot->whole_ms;
}

static void pen(const figure *plot, char verb, double opened_ms, rp_point point)
{
    double height =
        (double)(point.step - plot->least_step) / (double)(plot->ticks * plot->tick_steps);
    fprintf(plot->to, "%c%.2f %.1f", verb, x_of(plot, opened_ms + (double)point.at_ms),
            SIDE * (1 - height));
}

static void draw_line(const figure *plot, const char *class, double opened_ms, rp_point from,
                      rp_point to)
{
    fprintf(plot->to, "<path class='%s' d='", class);
    pen(plot, 'M', opened_ms, from);
    pen(plot, 'L', opened_ms, to);
    fputs("'/>", plot->to);
}

static void draw_progress(const figure *plot, const rp_chapter *run, double opened_ms)
{
    rp_point end = {run->length_ms, run->reached_step};
    fputs("<path class=training d='", plot->to);
    pen(plot, 'M', opened_ms, (rp_point){run->ready_at_ms, run->first_step});
    for (size_t i = 0; i < run->point_count; i++)
        pen(plot, 'L', opened_ms, run->points[i]);
    pen(plot, 'L', opened_ms, run->saved);
    if (!run->lost_steps)
        pen(plot, 'L', opened_ms, end);
    fputs("'/>", plot->to);
    for (size_t i = 0; plot->story->saves <= DOTS_MAX && i < run->point_count; i++)
        draw_line(plot, "saving commits", opened_ms, run->points[i], run->points[i]);
    if (run->lost_steps)
        draw_line(plot, "lost", opened_ms, run->saved, end);
    if (run->lost_steps || run->failed || (!run->closed && !run->live))
        draw_line(plot, "lost end", opened_ms, end, end);
    fputc('\n', plot->to);
}

static void draw_steps(const figure *plot)
{
    fputs("<div class='axis steps'>", plot->to);
    for (int64_t i = 0; i <= plot->ticks; i++)
        fprintf(plot->to, "<span>%" PRId64 "</span>", plot->least_step + i * plot->tick_steps);
    fputs("</div>\n<svg height=260 viewBox='0 0 1000 1000' preserveAspectRatio=none role=img "
          "aria-label='Steps over time'><path class=grid d='",
          plot->to);
    for (int64_t i = 0; i <= plot->ticks; i++)
        fprintf(plot->to, "M0 %.1fH1000", SIDE * (double)i / (double)plot->ticks);
    fputs("'/>\n", plot->to);
    double at_ms = 0;
    rp_point end = {.step = RP_NONE};
    for (size_t i = 0; i < plot->story->count; i++) {
        const rp_chapter *run = &plot->story->runs[i];
        at_ms += gap_ms(plot, run);
        end.at_ms -= (int64_t)gap_ms(plot, run);
        if (run->first_step != RP_NONE) {
            if (end.step != RP_NONE)
                draw_line(plot, "queued", at_ms, end,
                          (rp_point){run->ready_at_ms, run->first_step});
            draw_progress(plot, run, at_ms);
        }
        end = (rp_point){0, run->reached_step};
        at_ms += (double)run->length_ms;
    }
    fputs("</svg>\n", plot->to);
}

static double draw_block(const figure *plot, size_t index, rp_use use, double at_ms)
{
    static const char *const classes[RP_USES] = {
        [RP_LOADING] = "restoring", [RP_WORKING] = "training", [RP_WASTED] = "lost",
        [RP_SAVING] = "saving",     [RP_QUEUED] = "queued",    [RP_PAUSED] = "paused"};
    const rp_chapter *run = &plot->story->runs[index];
    if (!run->spent_ms[use])
        return 0;
    double ms = use == RP_PAUSED ? gap_ms(plot, run) : (double)run->spent_ms[use];
    fprintf(plot->to,
            "<rect class=%s x='%.3f' width='%.3f' height='1'><title>Run %zu: %s, %s</title></rect>",
            classes[use], x_of(plot, at_ms), x_of(plot, ms), index + 1, classes[use],
            rp_describe_span(run->spent_ms[use]).text);
    return ms;
}

static void draw_band(const figure *plot)
{
    static const rp_use order[] = {RP_PAUSED,  RP_QUEUED, RP_LOADING,
                                   RP_WORKING, RP_SAVING, RP_WASTED};
    fputs("<div></div><svg height=26 viewBox='0 0 1000 1' preserveAspectRatio=none>\n", plot->to);
    double at_ms = 0;
    for (size_t i = 0; i < plot->story->count; i++) {
        fprintf(plot->to, "<a href='#run-%zu'>", i + 1);
        for (size_t j = 0; j < RP_COUNT(order); j++)
            at_ms += draw_block(plot, i, order[j], at_ms);
        fputs("</a>\n", plot->to);
    }
    fputs("</svg>\n", plot->to);
}

static int64_t wall_ms_at(const figure *plot, double ms)
{
    const rp_chapter *run = plot->story->runs, *last = run + plot->story->count - 1;
    for (; (ms -= gap_ms(plot, run)) > (double)run->length_ms && run < last; run++)
        ms -= (double)run->length_ms;
    if (ms < 0 && run->spent_ms[RP_PAUSED])
        ms *= (double)run->spent_ms[RP_PAUSED] / MAX(gap_ms(plot, run), 1);
    return run->opened_ms + (int64_t)ms;
}

static void draw_times(const figure *plot)
{
    fputs("<div></div><div class='axis times'>", plot->to);
    for (int i = 0; i < TIME_TICKS; i++)
        fprintf(plot->to, "<span>%s</span>",
                rp_describe_time(wall_ms_at(plot, plot->whole_ms * i / (TIME_TICKS - 1)),
                                 plot->whole_ms < RP_HOUR_MS)
                    .text);
    fputs("</div>\n", plot->to);
}

void rp_print_timeline(FILE *to, const rp_story *story)
{
    figure plot = {.to = to, .story = story};
    scale_time(&plot);
    scale_steps(&plot);
    fputs("<figure>\n", to);
    draw_steps(&plot);
    draw_band(&plot);
    draw_times(&plot);
    fputs("<figcaption><span class=training>training</span><span class=saving>saving</span>"
          "<span class=restoring>restoring</span><span class=lost>lost</span>"
          "<span class=queued>queued</span>",
          to);
    if (story->spent_ms[RP_PAUSED])
        fprintf(to, "<span class=paused>between jobs%s</span>",
                plot.shortened ? ", not to scale" : "");
    fputs("</figcaption>\n</figure>\n", to);
}
