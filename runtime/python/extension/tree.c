/* The one test that _tree.py would otherwise make of every item in a container. */
#include "extension.h"

#include <math.h>

/* Beyond this, readers of JSON lose digits. */
#define EXACT_MAX ((1LL << 53) - 1)

static bool is_own_node(PyObject *item)
{
    if (PyFloat_CheckExact(item))
        return isfinite(PyFloat_AsDouble(item));
    if (PyLong_CheckExact(item)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(item, &overflow);
        return !overflow && number >= -EXACT_MAX && number <= EXACT_MAX;
    }
    return item == Py_None || PyBool_Check(item) || PyUnicode_CheckExact(item);
}

static PyObject *py_are_own_nodes(PyObject *Py_UNUSED(module), PyObject *list)
{
    Py_ssize_t count = PyList_Size(list);
    if (count < 0)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!is_own_node(PyList_GetItem(list, i)))
            Py_RETURN_FALSE;
    Py_RETURN_TRUE;
}

PyMethodDef rp_py_tree_functions[] = {
    {"are_own_nodes", py_are_own_nodes, METH_O, NULL},
    {0},
};
