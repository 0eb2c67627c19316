#include "coordinator/orders.h"

#include <sys/param.h>

#include "base/reason.h"
#include "base/text.h"

void rp_orders_notice_stop(rp_orders *orders)
{
    if (atomic_exchange(&orders->is_noticing, true))
        return;
    uint64_t word = orders->word;
    do
        orders->noticed_step = word / RP_ONE_STEP;
    while (!atomic_compare_exchange_weak(&orders->word, &word, word | RP_STOP_NOTICED));
}

/* The count that the rank may not go past until it hears more. */
static uint64_t limit(const rp_orders *orders)
{
    uint64_t step = orders->asked ? orders->reported_step : UINT64_MAX;
    if (orders->word & RP_STOP_NOTICED && !orders->stop_ordered && !orders->by_vote)
        step = MIN(step, MAX(orders->noticed_step, orders->restored_step));
    return step;
}

uint64_t rp_orders_position(const rp_orders *orders)
{
    uint64_t steps = rp_orders_steps(orders);
    uint64_t most = limit(orders);
    return MIN(steps, most);
}

bool rp_orders_must_wait(const rp_orders *orders)
{
    return rp_orders_steps(orders) > limit(orders);
}

void rp_orders_receive(rp_orders *orders, const rp_message *message)
{
    bool is_stop = message->reasons & RP_STOP_REASONS;
    orders->asked = message->kind == RP_ASK;
    if (message->kind == RP_ASK) {
        orders->reported_step = atomic_fetch_or(&orders->word, RP_ORDERS_DUE) / RP_ONE_STEP;
    } else if (message->kind == RP_RESTORED) {
        orders->restored_step = message->step;
        orders->word += message->step * RP_ONE_STEP;
    } else if (is_stop) {
        orders->stop = *message;
        orders->stop_ordered = true;
    } else if (message->kind == RP_ORDER) {
        orders->save = *message;
    }
}

static uint32_t take_reasons(rp_message *order, uint64_t step)
{
    uint32_t reasons = order->step == step ? order->reasons : 0;
    order->reasons &= ~reasons;
    return reasons;
}

rp_message rp_orders_take(rp_orders *orders, bool is_last)
{
    uint64_t step = rp_orders_steps(orders);
    rp_message *stop = &orders->stop;
    rp_message order = {.kind = RP_ORDER, .reasons = take_reasons(&orders->save, step)};
    if (is_last && stop->step == step && !(stop->reasons & RP_MISUSE)) {
        stop->step++;
        order.reasons |= RP_CLOSE;
    }
    order.reasons |= take_reasons(stop, step);
    if (order.reasons & RP_MISUSE)
        RP_COPY(order.text, stop->text);
    if (!orders->asked && !orders->save.reasons && !stop->reasons)
        orders->word &= ~RP_ORDERS_DUE;
    return order;
}
