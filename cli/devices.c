/* convolt devices. */
#include "commands.h"

static void print_device(const convolt_device_info *device, bool as_json) {
    if (as_json) {
        json out = {.file = stdout};
        json_object(&out, NULL);
        json_string(&out, "name", device->name);
        json_bool(&out, "usable", device->usable);
        json_string(&out, "description", device->description);
        json_end(&out);
    } else {
        print_column(device->name, 11);
        fputs(device->usable ? "" : "not usable: ", stdout);
        print_text(stdout, device->description);
        putchar('\n');
    }
}

bool command_devices(convolt_session *session, const options *options) {
    (void)session;
    convolt_device_info devices[64];
    size_t count = convolt_list_devices(devices, COUNT(devices));
    for (size_t i = 0; i < count && i < COUNT(devices); i++)
        print_device(&devices[i], options->json);
    return true;
}
