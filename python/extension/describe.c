/* The library's records as tuples, in the field order of the classes in convolt/_records.py. */
#include "core.h"

static PyObject *describe_size(const convolt_port *port, int axis) {
    if (port->dims[axis] >= 0)
        return PyLong_FromLongLong(port->dims[axis]);
    return port->dim_names[axis] ? text_object(port->dim_names[axis]) : Py_NewRef(Py_None);
}

static PyObject *describe_port(const convolt_port *port) {
    PyObject *shape = PyList_New(0);
    for (int axis = 0; shape && axis < port->rank; axis++)
        if (!append_new(shape, describe_size(port, axis)))
            Py_CLEAR(shape);
    return Py_BuildValue("NsN", text_object(port->name), convolt_type_name(port->type), shape);
}

PyObject *describe_ports(const convolt_port *ports, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        if (!append_new(list, describe_port(&ports[i])))
            Py_CLEAR(list);
    return list;
}

static PyObject *describe_properties(const convolt_model_info *info) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < info->property_count; i++) {
        const convolt_property *property = &info->properties[i];
        if (!append_new(list, Py_BuildValue("NN", text_object(property->key),
                                            text_object(property->value))))
            Py_CLEAR(list);
    }
    return list;
}

PyObject *describe_metadata(const convolt_model_info *info) {
    return Py_BuildValue("(NNNNL)N", text_object(info->producer), text_object(info->graph_name),
                         text_object(info->domain), text_object(info->description),
                         (long long)info->version, describe_properties(info));
}

PyObject *describe_device(const convolt_device_info *device) {
    return Py_BuildValue("NNN", text_object(device->name), text_object(device->description),
                         PyBool_FromLong(device->usable));
}

PyObject *describe_layer(const convolt_layer *layer) {
    return Py_BuildValue("NNNNdddsssdN", text_object(layer->name), text_object(layer->operators),
                         text_object(layer->kernel), dims_tuple(layer->dims, layer->rank),
                         layer->arithmetic, layer->bytes, layer->microseconds,
                         convolt_type_name(layer->operand_type), convolt_type_name(layer->sum_type),
                         convolt_type_name(layer->result_type), layer->estimated_microseconds,
                         PyBool_FromLong(layer->is_tuned));
}

PyObject *list_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    enum { MOST_DEVICES = 64 };
    convolt_device_info devices[MOST_DEVICES];
    PyThreadState *thread = PyEval_SaveThread();
    size_t count = convolt_list_devices(devices, MOST_DEVICES);
    PyEval_RestoreThread(thread);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count && i < MOST_DEVICES; i++)
        if (!append_new(list, describe_device(&devices[i])))
            Py_CLEAR(list);
    return list;
}
