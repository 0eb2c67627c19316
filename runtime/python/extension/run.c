/* The process's one run. The interpreter's lock guards these variables, and is let go for every
 * call that may wait. */
#include "extension.h"

#include <reprieve_cuda.h>
#include <signal.h>

static reprieve_run *run;
static reprieve_run *closing; /* its last save still runs hooks, but no other thread may see it */
static pid_t opener;
static PyObject *hooks;
static PyObject *collected; /* owns the memory that the last hook registered */
static unsigned long training_thread;
static int calls_under_way;

reprieve_run *rp_py_run(void)
{
    return closing && PyThread_get_thread_ident() == training_thread ? closing : run;
}

static PyObject *refuse(const char *why)
{
    return rp_py_result(reprieve_fail(REPRIEVE_ERR_USAGE, why));
}

/* NULL, and an exception, if the call must not be made. */
static PyThreadState *begin_call(void)
{
    unsigned long thread = PyThread_get_thread_ident();
    if (calls_under_way && thread != training_thread) {
        refuse("another thread is using the run; only requests may come from any thread");
        return NULL;
    }
    training_thread = thread;
    calls_under_way++;
    return PyEval_SaveThread();
}

static PyObject *end_call(PyThreadState *state, reprieve_status status)
{
    PyEval_RestoreThread(state);
    if (!--calls_under_way)
        Py_CLEAR(collected);
    return rp_py_result(status);
}

static PyObject *call(reprieve_status (*function)(reprieve_run *))
{
    reprieve_run *open = run;
    PyThreadState *state = begin_call();
    return state ? end_call(state, function(open)) : NULL;
}

static reprieve_status call_hook(const char *name, const char *text)
{
    PyGILState_STATE lock = PyGILState_Ensure();
    reprieve_status status =
        rp_py_hook_status(PyObject_CallMethod(hooks, name, text ? "s" : NULL, text));
    PyGILState_Release(lock);
    return status;
}

static reprieve_status on_collect(void *Py_UNUSED(argument))
{
    PyGILState_STATE lock = PyGILState_Ensure();
    rp_py_replace(&collected, PyObject_CallMethod(hooks, "collect", NULL));
    reprieve_status status = rp_py_hook_status(Py_XNewRef(collected));
    PyGILState_Release(lock);
    return status;
}

static reprieve_status on_save(void *Py_UNUSED(argument), const char *reasons)
{
    return call_hook("save", reasons);
}

static void on_stop(void *Py_UNUSED(argument))
{
    call_hook("stop", NULL);
}

static const char **texts_of(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **texts = PyMem_Calloc(count + 1, sizeof *texts);
    if (!texts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; texts && i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &texts[i])) {
            PyMem_Free(texts);
            return NULL;
        }
    return texts;
}

static void interrupt_open(int Py_UNUSED(number))
{
    PyErr_SetInterrupt();
    raise(SIGTERM);
}

/* The wait for other ranks takes minutes to fail. Only SIGTERM ends it, so Ctrl-C sends one. */
static reprieve_status open_or_be_interrupted(reprieve_run **opened, const char *directory,
                                              const char **texts)
{
    struct sigaction before;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt_open}, &before);
    reprieve_status status = reprieve_open(opened, directory, texts);
    sigaction(SIGINT, &before, NULL);
    return status;
}

static PyObject *py_open(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *directory;
    PyObject *settings, *given_hooks;
    int interruptible;
    if (!PyArg_ParseTuple(arguments, "yO!Op", &directory, &PyTuple_Type, &settings, &given_hooks,
                          &interruptible))
        return NULL;
    /* The library would allow it a moment before the close has cleared these variables. */
    if (closing && opener == getpid())
        return refuse("this process is still closing a run");
    const char **texts = texts_of(settings);
    if (!texts)
        return NULL;
    reprieve_run *opened;
    PyThreadState *state = PyEval_SaveThread();
    reprieve_status status = interruptible ? open_or_be_interrupted(&opened, directory, texts)
                                           : reprieve_open(&opened, directory, texts);
    PyEval_RestoreThread(state);
    PyMem_Free(texts);
    if (status)
        return rp_py_result(status);
    /* Raised any later, a KeyboardInterrupt would leave a run that nothing closes. */
    if (PyErr_CheckSignals()) {
        reprieve_quit(opened);
        return NULL;
    }
    run = opened;
    closing = NULL;
    opener = getpid();
    calls_under_way = 0; /* this may be a child, forked during a call */
    training_thread = PyThread_get_thread_ident();
    rp_py_replace(&hooks, Py_NewRef(given_hooks));
    reprieve_on_collect(run, on_collect, NULL);
    reprieve_on_save(run, on_save, NULL);
    return rp_py_result(reprieve_on_stop(run, on_stop, NULL));
}

static PyObject *py_attach_nccl(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device, lag;
    PyObject *handle;
    if (!PyArg_ParseTuple(arguments, "iOi", &device, &handle, &lag))
        return NULL;
    void *stream = PyLong_AsVoidPtr(handle);
    PyThreadState *state = PyErr_Occurred() ? NULL : begin_call();
    return state ? end_call(state, reprieve_attach_nccl(run, NULL, device, stream, lag)) : NULL;
}

static PyObject *py_restore(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *reader, *completed;
    if (!PyArg_ParseTuple(arguments, "OO", &reader, &completed))
        return NULL;
    long long step = completed == Py_None ? 0 : PyLong_AsLongLong(completed);
    PyThreadState *state = PyErr_Occurred() ? NULL : begin_call();
    if (!state)
        return NULL;
    reprieve_on_restore(run, rp_py_read, reader);
    return end_call(state,
                    completed == Py_None ? reprieve_restore(run) : reprieve_restore_at(run, step));
}

static PyObject *py_next(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 2 || arguments[0] != hooks)
        return refuse("steps: the run is not open; use it inside `with`");
    long long total = PyLong_AsLongLong(arguments[1]);
    PyThreadState *state = total == -1 && PyErr_Occurred() ? NULL : begin_call();
    if (!state)
        return NULL;
    uint64_t step;
    reprieve_status status = reprieve_next(run, total < 0 ? 0 : total, &step);
    PyObject *result = end_call(state, status);
    if (result && status == REPRIEVE_OK)
        rp_py_replace(&result, PyLong_FromUnsignedLongLong(step));
    return result;
}

static PyObject *py_step(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return call(reprieve_step);
}

static PyObject *py_wait(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return call(reprieve_wait);
}

static PyObject *py_finish(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return call(reprieve_finish);
}

static PyObject *py_save(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *tag;
    PyThreadState *state = PyArg_ParseTuple(arguments, "z", &tag) ? begin_call() : NULL;
    return state ? end_call(state, reprieve_save(run, tag)) : NULL;
}

static PyObject *py_phase(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name, *timeout;
    int save;
    PyThreadState *state =
        PyArg_ParseTuple(arguments, "szp", &name, &timeout, &save) ? begin_call() : NULL;
    return state ? end_call(state, reprieve_phase(run, name, timeout, save)) : NULL;
}

static PyObject *py_end_phase(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    reprieve_end_phase(run);
    Py_RETURN_NONE;
}

static PyObject *py_request(PyObject *Py_UNUSED(module), PyObject *stop)
{
    return rp_py_result(stop == Py_True ? reprieve_request_stop(run) : reprieve_request_save(run));
}

static PyObject *py_facts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return Py_BuildValue("NIIN", PyUnicode_DecodeFSDefault(reprieve_directory(run)),
                         reprieve_rank(run), reprieve_world_size(run),
                         PyBool_FromLong(reprieve_resumed(run)));
}

static PyObject *py_completed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyLong_FromUnsignedLongLong(reprieve_completed(rp_py_run()));
}

static PyObject *py_finished(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(reprieve_finished(run));
}

static PyObject *py_stop_pending(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(reprieve_stop_pending(run));
}

static bool is_busy(void)
{
    return calls_under_way && opener == getpid();
}

static PyObject *py_require_idle(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    if (is_busy())
        return refuse("the run cannot be closed from a hook, or while another thread uses it");
    Py_RETURN_NONE;
}

static PyObject *py_close(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *how;
    if (!PyArg_ParseTuple(arguments, "s", &how))
        return NULL;
    if (opener != getpid()) /* a forked child leaves the block, and has nothing to close */
        Py_RETURN_NONE;
    if (is_busy())
        return py_require_idle(NULL, NULL);
    closing = run;
    run = NULL;
    PyThreadState *state = begin_call();
    reprieve_status status = REPRIEVE_OK;
    if (!strcmp(how, "quit"))
        reprieve_quit(closing);
    else if (!strcmp(how, "abandon"))
        reprieve_abandon(closing);
    else
        status = reprieve_close(closing);
    PyEval_RestoreThread(state);
    calls_under_way--;
    closing = NULL;
    Py_CLEAR(collected);
    Py_CLEAR(hooks);
    return rp_py_result(status);
}

typedef struct {
    PyObject *attempt;
    PyObject *waiting;
    PyObject *value;
    PyThreadState *released;
} source;

static reprieve_status on_attempt(void *argument, uint32_t attempt, int64_t wait_ms)
{
    source *from = argument;
    if (from->released)
        PyEval_RestoreThread(from->released);
    rp_py_replace(&from->value,
                  PyErr_CheckSignals()
                      ? NULL
                      : PyObject_CallFunction(from->attempt, "Id", attempt, wait_ms / 1e3));
    reprieve_status status = from->value == from->waiting ? REPRIEVE_WAITING : REPRIEVE_OK;
    if (!from->value)
        status = rp_py_source_status();
    from->released = status == REPRIEVE_WAITING ? PyEval_SaveThread() : NULL;
    return status;
}

static PyObject *py_fetch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *what;
    source from = {0};
    long long timeout_ms;
    int max_retries, between_steps;
    if (!PyArg_ParseTuple(arguments, "sOOLip", &what, &from.attempt, &from.waiting, &timeout_ms,
                          &max_retries, &between_steps))
        return NULL;
    bool trains = run && PyThread_get_thread_ident() == training_thread;
    calls_under_way += trains;
    /* The lock is let go only once the source has waited, which spares most batches a handover. */
    reprieve_status status = reprieve_fetch(trains ? run : NULL, what, timeout_ms, max_retries,
                                            between_steps, on_attempt, &from);
    if (from.released)
        PyEval_RestoreThread(from.released);
    calls_under_way -= trains;
    PyObject *result = rp_py_result(status);
    if (result)
        rp_py_replace(&result, Py_NewRef(from.value));
    Py_XDECREF(from.value);
    return result;
}

PyMethodDef rp_py_run_functions[] = {
    {"open", py_open, METH_VARARGS, NULL},
    {"attach_nccl", py_attach_nccl, METH_VARARGS, NULL},
    {"restore", py_restore, METH_VARARGS, NULL},
    {"next", (PyCFunction)(void (*)(void))py_next, METH_FASTCALL, NULL},
    {"step", py_step, METH_NOARGS, NULL},
    {"save", py_save, METH_VARARGS, NULL},
    {"wait", py_wait, METH_NOARGS, NULL},
    {"finish", py_finish, METH_NOARGS, NULL},
    {"phase", py_phase, METH_VARARGS, NULL},
    {"end_phase", py_end_phase, METH_NOARGS, NULL},
    {"request", py_request, METH_O, NULL},
    {"facts", py_facts, METH_NOARGS, NULL},
    {"completed", py_completed, METH_NOARGS, NULL},
    {"finished", py_finished, METH_NOARGS, NULL},
    {"stop_pending", py_stop_pending, METH_NOARGS, NULL},
    {"require_idle", py_require_idle, METH_NOARGS, NULL},
    {"close", py_close, METH_VARARGS, NULL},
    {"fetch", py_fetch, METH_VARARGS, NULL},
    {0},
};
