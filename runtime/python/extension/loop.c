/* An iterator that notices when an exception ends the loop over it. To Python code that looks just
 * like `break`, but the interpreter drops a loop's iterator while the exception is still set. */
#include "extension.h"

typedef struct {
    PyObject_HEAD PyObject *items; /* NULL once they have run out */
    PyObject *cut;                 /* a list, for the step at which that happened */
} loop;

static void note_if_cut(const loop *self)
{
    if (!self->items || !PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_GeneratorExit))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *step = PyLong_FromUnsignedLongLong(reprieve_completed(rp_py_run()));
    if (step)
        PyList_SetItem(self->cut, 0, step);
    PyErr_Restore(type, value, traceback);
}

static PyObject *loop_next(PyObject *object)
{
    loop *self = (loop *)object;
    PyObject *item = self->items ? PyIter_Next(self->items) : NULL;
    if (!item && PyErr_Occurred())
        note_if_cut(self);
    else if (!item)
        Py_CLEAR(self->items);
    return item;
}

static void loop_free(PyObject *object)
{
    loop *self = (loop *)object;
    note_if_cut(self);
    Py_XDECREF(self->items);
    Py_DECREF(self->cut);
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static PyObject *loop_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named))
{
    PyObject *items, *cut;
    if (!PyArg_ParseTuple(arguments, "OO!", &items, &PyList_Type, &cut) ||
        !(items = PyObject_GetIter(items)))
        return NULL;
    loop *self = (loop *)PyType_GenericAlloc(type, 0);
    if (!self) {
        Py_DECREF(items);
        return NULL;
    }
    self->items = items;
    self->cut = Py_NewRef(cut);
    return (PyObject *)self;
}

int rp_py_add_loop(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_new, loop_new},
                                  {Py_tp_dealloc, loop_free},
                                  {Py_tp_iter, PyObject_SelfIter},
                                  {Py_tp_iternext, loop_next},
                                  {0}};
    static PyType_Spec spec = {"_reprieve.Loop", sizeof(loop), 0, Py_TPFLAGS_DEFAULT, slots};
    PyObject *type = PyType_FromSpec(&spec);
    int result = PyModule_AddObjectRef(module, "Loop", type);
    Py_XDECREF(type);
    return result;
}
