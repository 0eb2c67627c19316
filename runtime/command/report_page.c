/* The report as one page, with no script and nothing to fetch. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "command/printable.h"
#include "command/report.h"

static const char style[] =
    ":root{color-scheme:light dark;--page:#fff;--ink:#1c2330;--dim:#596273;--rule:#dde1e8;"
    "--card:#f4f6f9;--training:#2b6fd0;--lost:#cf3423;--saving:#dc9a12;--restoring:#1b9e85;"
    "--queued:#b9c0cc}\n"
    "@media screen and (prefers-color-scheme:dark){:root{--page:#14171d;--ink:#e4e8ef;"
    "--dim:#9ba5b5;--rule:#303744;--card:#1e232c;--training:#5c9cf5;--lost:#ff7565;"
    "--saving:#f0b840;--restoring:#3cc7ab;--queued:#535d6e}}\n"
    "*{box-sizing:border-box;print-color-adjust:exact;-webkit-print-color-adjust:exact}\n"
    "body{margin:0 auto;padding:32px 24px;max-width:1180px;background:var(--page);"
    "color:var(--ink);font:15px/1.45 system-ui,sans-serif;font-variant-numeric:tabular-nums}\n"
    "h1{font-size:22px;margin:0;overflow-wrap:anywhere}h2{font-size:16px;margin:30px 0 12px}\n"
    "p{margin:4px 0}p,dt,small,th,.axis{color:var(--dim)}footer{margin-top:24px;font-size:13px}\n"
    "dl{display:grid;grid-template-columns:repeat(6,1fr);gap:10px;"
    "margin:22px 0 0}dl div{background:var(--card);border-radius:8px;padding:10px 14px}\n"
    "dt,small{font-size:13px}dd{margin:0;font-size:20px;font-weight:600}"
    "small{display:block;font-weight:400}\n"
    "figure{margin:0;display:grid;grid-template-columns:auto 1fr;gap:8px;break-inside:avoid}\n"
    "svg{display:block;width:100%;overflow:visible}\n"
    ".axis{display:flex;justify-content:space-between;font-size:12px}"
    ".steps{flex-direction:column-reverse;text-align:right;line-height:0}\n"
    ".times span{width:0;display:flex;justify-content:center;white-space:nowrap}"
    ".times :first-child{justify-content:start}.times :last-child{justify-content:end}\n"
    "path{fill:none;stroke:var(--color);stroke-width:2.5;stroke-linecap:round;"
    "stroke-linejoin:round;vector-effect:non-scaling-stroke}rect{fill:var(--color)}\n"
    ".training{--color:var(--training)}.lost{--color:var(--lost)}.saving{--color:var(--saving)}"
    ".restoring{--color:var(--restoring)}.queued{--color:var(--queued)}"
    ".paused{--color:var(--card)}.grid{--color:var(--rule);stroke-width:1}\n"
    "path.queued{stroke-width:1.5;stroke-dasharray:2 4}.commits{stroke-width:6}"
    ".end{stroke-width:9}\n"
    "figcaption{grid-column:2;font-size:13px}figcaption span{margin-right:16px;"
    "white-space:nowrap;display:inline-block}figcaption span::before{content:'';"
    "display:inline-block;width:11px;height:11px;margin-right:6px;border-radius:2px;"
    "background:var(--color);outline:1px solid var(--rule)}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}\n"
    "th,td{padding:6px 8px;text-align:right;white-space:nowrap;vertical-align:top}"
    "th{font-size:11px;letter-spacing:.04em}.text{text-align:left}\n"
    "tbody{border-top:1px solid var(--rule);break-inside:avoid}"
    "tbody:target{background:var(--card)}.bad{color:var(--lost);font-weight:600}\n"
    "td.node{white-space:normal;overflow-wrap:anywhere;min-width:7em;max-width:14em}"
    "td.note{white-space:normal;overflow-wrap:anywhere;padding-top:0;font-size:13px;"
    "color:var(--dim)}\n"
    "@media (max-width:1160px){dl{grid-template-columns:repeat(3,1fr)}dd{font-size:17px}}\n"
    "@media (max-width:760px){.times :nth-child(even){visibility:hidden}"
    ".times{font-size:10px}}\n"
    "@media (max-width:480px){.times :nth-child(3){visibility:hidden}}\n"
    "@media print{body{padding:8px}.scroll{overflow:visible}table,td.note{font-size:9px}"
    "th{font-size:8px}th,td{padding:4px}}\n";

static void print_card(FILE *to, const char *title, const char *value, const char *detail)
{
    fprintf(to, "<div><dt>%s</dt><dd>%s<small>%s</small></dd></div>\n", title, value, detail);
}

static void print_time_card(FILE *to, const rp_story *story, const char *title, int64_t ms)
{
    int64_t whole_ms = 0;
    for (rp_use use = 0; use < RP_PAUSED; use++)
        whole_ms += story->spent_ms[use];
    char share[32];
    RP_FORMAT(share, "%.1f%%", whole_ms ? 100.0 * (double)ms / (double)whole_ms : 0);
    print_card(to, title, rp_describe_span(ms).text, share);
}

static void print_totals(FILE *to, const rp_story *story)
{
    const int64_t *spent = story->spent_ms;
    char value[32], detail[160];
    fputs("<dl>\n", to);
    RP_FORMAT(value, "%zu", story->count);
    RP_FORMAT(detail, "%" PRId64 " save%s", story->saves, story->saves == 1 ? "" : "s");
    print_card(to, "Runs", value, detail);
    RP_FORMAT(detail, "%s of training", rp_describe_span(spent[RP_WASTED]).text);
    print_card(to, "Steps lost", rp_describe_loss(story->lost_steps, story->lost_is_exact).text,
               story->lost_steps ? detail : "");
    print_time_card(to, story, "Training", spent[RP_WORKING] + spent[RP_WASTED]);
    print_time_card(to, story, "Saving", spent[RP_SAVING]);
    print_time_card(to, story, "Restoring", spent[RP_LOADING]);
    print_time_card(to, story, "Queued", spent[RP_QUEUED]);
    fputs("</dl>\n", to);
}

static void print_notes(FILE *to, const rp_chapter *run)
{
    json_t *notes = rp_describe_notes(run);
    for (size_t i = 0; i < json_array_size(notes); i++) {
        fprintf(to, "<tr><td></td><td class='text note' colspan=%d>", RP_COLUMNS);
        rp_print_html(to, json_string_value(json_array_get(notes, i)));
        fputs("</td></tr>\n", to);
    }
    json_decref(notes);
}

static void print_run(FILE *to, const rp_story *story, size_t index)
{
    const rp_chapter *run = &story->runs[index];
    rp_row row = rp_describe_run(story, index);
    bool broke = run->failed || run->refused || (!run->closed && !run->live);
    fprintf(to, "<tbody id=run-%zu><tr>", index + 1);
    for (rp_column column = 0; column < RP_COLUMNS; column++) {
        bool is_bad =
            column == RP_COLUMN_LOST ? run->lost_steps : column == RP_COLUMN_ENDING && broke;
        fprintf(to, "<td class='%s%s'>%s</td>", rp_column_is_text(column) ? "text" : "",
                is_bad ? " bad" : "", row.cells[column].text);
    }
    fputs("<td class='text node'>", to);
    rp_print_html(to, run->node);
    fputs("</td></tr>\n", to);
    print_notes(to, run);
    fputs("</tbody>\n", to);
}

static void print_runs(FILE *to, const rp_story *story)
{
    fputs("<h2>Runs</h2>\n<div class=scroll><table>\n<thead><tr>", to);
    for (rp_column column = 0; column < RP_COLUMNS; column++)
        fprintf(to, "<th%s>%s</th>", rp_column_is_text(column) ? " class=text" : "",
                rp_column_titles[column]);
    fputs("<th class=text>RANK 0 ON</th></tr></thead>\n", to);
    for (size_t i = 0; i < story->count; i++)
        print_run(to, story, i);
    fputs("</table></div>\n", to);
}

static void print_heading(FILE *to, const rp_story *story, const char *directory)
{
    const rp_chapter *last = &story->runs[story->count - 1];
    fputs("<h1>", to);
    rp_print_html(to, directory);
    fprintf(to, "</h1>\n<p>Last run: %s", last->ending);
    if (last->reached_step != RP_NONE)
        fprintf(to, ", %s step %" PRId64, last->closed ? "at" : "last seen at", last->reached_step);
    fputs(".</p>\n", to);
}

static void print_footer(FILE *to, const rp_story *story)
{
    fputs("<footer><p>Queued is the time from one run's last record to the next one's open, so it "
          "includes the program's start-up.</p>\n",
          to);
    if (story->skipped_lines)
        fprintf(to, "<p>Torn or unreadable lines in the journal: %zu.</p>\n", story->skipped_lines);
    fprintf(to, "<p>Written by Reprieve " RP_VERSION " on %s. Times are in ",
            rp_describe_time(rp_wall_ms(), false).text);
    struct tm local = {.tm_zone = "local time"};
    localtime_r(&(time_t){time(NULL)}, &local);
    rp_print_html(to, local.tm_zone);
    fputs(".</p></footer>\n", to);
}

void rp_print_page(FILE *to, const rp_story *story, const char *directory)
{
    fputs("<!DOCTYPE html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
          "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
          "style-src 'unsafe-inline'\">\n"
          "<meta name=viewport content='width=device-width,initial-scale=1'>\n<title>Reprieve: ",
          to);
    rp_print_html(to, directory);
    fprintf(to, "</title>\n<style>\n%s</style>\n</head>\n<body>\n", style);
    print_heading(to, story, directory);
    print_totals(to, story);
    fputs("<h2>Steps over time</h2>\n", to);
    rp_print_timeline(to, story);
    print_runs(to, story);
    print_footer(to, story);
    fputs("</body>\n</html>\n", to);
}
